// A layout for fold_rows in which a lane takes its chunk a *run* of entries at a time, across the
// ends of segments. `Messages::fetch` loads a whole run, to keep loads in flight, and `merge` takes
// each entry into the lane's states if it is present.
#pragma once

#include "sparsered/cuda/fold_grid.cuh"

namespace sparsered::cuda {

// Chunks lie an odd number of runs apart, so that a warp's groups read different banks.
template <class Messages>
class Runs {
  using Staged = typename Messages::Staged;
  static constexpr int kRun = kRowsInFlight;

 public:
  static constexpr bool kWalksWholeWarps = false;

  __device__ Runs(void* shared, const FoldGrid& grid, uint32_t size)
      : entries_(static_cast<Staged*>(shared)),
        closes_(reinterpret_cast<uint16_t*>(entries_ + capacity(grid))),
        size_(size),
        chunk_size_(round_up(ceil_div(size, grid.groups), kRun)),
        chunk_stride_(chunk_size_ | kRun) {}

  static size_t bytes(const FoldGrid& grid) {
    return capacity(grid) * (sizeof(Staged) + sizeof(uint16_t));
  }

  __device__ __forceinline__ void store(int i, const Staged& entry) const {
    entries_[place(i)] = entry;
    closes_[place(i)] = 0;
  }

  // Atomic, since falling offsets give an entry to several segments. `walk` clips their mix.
  __device__ __forceinline__ void mark_segment(Span<int> span, int local) const {
    const uint32_t last = place(span.end - 1);
    atomicOr(reinterpret_cast<uint32_t*>(closes_) + last / 2, (local + 1) << last % 2 * 16);
  }

  template <class Index>
  __device__ __forceinline__ void mark_trailing(const Pattern<Index>&, const Tile&) const {}

  // Merges the seat's chunk into `states`, which `close(segment)` takes at each segment's end.
  template <class States, class Close>
  __device__ __forceinline__ void walk(const typename Messages::Args& args,
                                       const Messages& messages, const Tile& tile, const Seat& seat,
                                       States& states, const Close& close) const {
    const int begin = seat.group * chunk_stride_;
    const int end = begin + lesser<int>(chunk_size_, size_ - seat.group * chunk_size_);
#pragma unroll 1
    for (int first = begin; first < end; first += kRun) {
      const auto entries = Run<Staged, kRun>::load(entries_ + first);
      const auto fetched = messages.fetch(args, entries);
      const auto closes =
          Run<uint32_t, kRun / 2>::load(reinterpret_cast<const uint32_t*>(closes_ + first));
      uint32_t closes_any = 0;
#pragma unroll
      for (int k = 0; k < kRun / 2; ++k) closes_any |= closes.at[k];
      if (!closes_any) {
#pragma unroll
        for (int k = 0; k < kRun; ++k) Messages::merge(entries.at[k], fetched, k, states);
        continue;
      }
#pragma unroll
      for (int k = 0; k < kRun; ++k) {
        Messages::merge(entries.at[k], fetched, k, states);
        const uint32_t closed = k % 2 ? closes.at[k / 2] >> 16 : closes.at[k / 2] & 0xffff;
        if (closed == 0) continue;
        close(lesser<uint32_t>(closed, tile.segments) - 1);
        states = States::identity();
      }
    }
  }

 private:
  static SPARSERED_INLINE uint32_t capacity(const FoldGrid& grid) {
    return grid.partition.items + grid.groups * kRun;
  }

  __device__ uint32_t place(uint32_t entry) const {
    return entry + entry / chunk_size_ * (chunk_stride_ - chunk_size_);
  }

  Staged* entries_;
  uint16_t* closes_;  // 1 + the segment that an entry is the last of, or 0
  uint32_t size_, chunk_size_, chunk_stride_;
};

}  // namespace sparsered::cuda
