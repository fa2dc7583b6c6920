// A layout for fold_rows whose messages depend on their segment's own rows, and on other lanes.
//
// A *stretch* is one segment's share of one chunk. A lane calls `open(row)` at its start, and then
// `merge` for each run of its entries, padded with absent ones. A warp's lanes call `merge`
// together, so that it may shuffle.
#pragma once

#include "sparsered/cuda/fold_grid.cuh"

namespace sparsered::cuda {

struct alignas(8) StagedEntry {
  int32_t column, position;
};

class Stretches {
  // Held at its first entry.
  struct alignas(4) Stretch {
    uint16_t local;
    uint16_t size : 15, closes : 1;
  };

 public:
  static constexpr bool kWalksWholeWarps = true;

  // Chunks are of an odd size, so that a warp's groups read different banks.
  __device__ Stretches(void* shared, const FoldGrid& grid, int size)
      : entries_(static_cast<StagedEntry*>(shared)),
        stretches_(reinterpret_cast<Stretch*>(entries_ + grid.partition.items)),
        size_(size),
        chunk_size_(ceil_div<uint32_t>(size, grid.groups) | 1) {}

  static size_t bytes(const FoldGrid& grid) {
    return grid.partition.items * (sizeof(StagedEntry) + sizeof(Stretch));
  }

  // An entry that no segment claims is a stretch of its own.
  __device__ __forceinline__ void store(int i, const StagedEntry& entry) const {
    entries_[i] = entry;
    stretches_[i] = {0, 1, false};
  }

  // Atomic, since falling offsets give an entry to several segments.
  __device__ __forceinline__ void mark_segment(Span<int> span, uint16_t local,
                                               bool ends = true) const {
    int chunk_end = (static_cast<uint32_t>(span.begin) / chunk_size_ + 1) * chunk_size_;
#pragma unroll 1
    for (int first = span.begin; first < span.end; first = chunk_end, chunk_end += chunk_size_) {
      const uint16_t size = lesser(span.end, chunk_end) - first;
      const Stretch stretch{local, size, ends && span.end <= chunk_end};
      atomicExch(reinterpret_cast<uint32_t*>(stretches_ + first),
                 __builtin_bit_cast(uint32_t, stretch));
    }
  }

  template <class Index>
  __device__ __forceinline__ void mark_trailing(const Pattern<Index>& pattern,
                                                const Tile& tile) const {
    if (threadIdx.x < kThreads - 1) return;
    mark_segment(tile.clip(tile.slots(pattern, tile.segments)), tile.segments, false);
  }

  // Merges the seat's chunk into `states`, which `close(segment)` takes at each segment's end.
  template <class Args, class Lane, class States, class Close>
  __device__ __forceinline__ void walk(const Args& args, Lane lane, const Tile& tile,
                                       const Seat& seat, States& states, const Close& close) const {
    constexpr int kRun = kRowsInFlight;
    int first = seat.group * chunk_size_, stop = first;
    const int end = seat.active ? lesser(first + chunk_size_, size_) : 0;
    Stretch stretch{};
#pragma unroll 1
    while (__any_sync(kWholeWarp, first < end)) {
      if (first == stop && first < end) {
        stretch = stretches_[first];
        stop = first + stretch.size;
        // Slots past the last segment are absent, and read its row.
        lane.open(lesser<uint32_t>(tile.first_segment + stretch.local, args.shape.segments - 1));
      }
      Run<StagedEntry, kRun> entries;
#pragma unroll
      for (int k = 0; k < kRun; ++k) {
        entries.at[k].column = kAbsent;
        if (k < stop - first) entries.at[k] = entries_[first + k];
      }
      lane.merge(entries, states.at[0]);
      first = lesser(first + kRun, stop);
      if (first == stop && stretch.closes) {
        close(stretch.local);
        states = States::identity();
        stretch.closes = false;
      }
    }
  }

 private:
  StagedEntry* entries_;
  Stretch* stretches_;
  int size_, chunk_size_;
};

}  // namespace sparsered::cuda
