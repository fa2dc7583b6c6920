// The sample engine: each entry gets the dot product of its segment's row and its column's row.
// A task takes one tile of the partition, a *run* of entries at a time, so that their loads
// overlap.
#include "sparsered/cpu/backend.h"
#include "sparsered/cpu/dispatch.h"
#include "sparsered/cpu/simd.h"
#include "sparsered/cpu/tile.h"

namespace sparsered::cpu {
namespace {

constexpr int kRun = 4;
constexpr int64_t kMaxPrefetchedBytes = 512;  // the hardware follows a longer row by itself

template <class T>
struct RunRows {
  const T *left[kRun], *right[kRun];
};

// Adds features [begin, end) to `sums`, with ever narrower vectors, and then adds up their lanes.
template <class T, int kLanes>
SPARSERED_INLINE void multiply_run(const RunRows<T>& rows, int64_t begin, int64_t end,
                                   typename Simd<T, kLanes>::Values (&sums)[kRun],
                                   Accumulator<T> (&dots)[kRun]) {
  using Lanes = Simd<T, kLanes>;
  for (; begin + kLanes <= end; begin += kLanes) {
    SPARSERED_UNROLL
    for (int k = 0; k < kRun; ++k) {
      sums[k] += Lanes::load(rows.left[k] + begin) * Lanes::load(rows.right[k] + begin);
    }
  }
  if constexpr (kLanes == 1) {
    SPARSERED_UNROLL
    for (int k = 0; k < kRun; ++k) dots[k] = sums[k];
  } else {
    typename Simd<T, kLanes / 2>::Values narrower[kRun];
    SPARSERED_UNROLL
    for (int k = 0; k < kRun; ++k) narrower[k] = add_halves<Accumulator<T>, kLanes>(sums[k]);
    multiply_run<T, kLanes / 2>(rows, begin, end, narrower, dots);
  }
}

template <class T>
struct SampleTask {
  const SampleArgs& args;
  const Partition& partition;
  int64_t task;

  template <int kRegisterBytes>
  SPARSERED_INLINE void run() const {
    const int64_t batch = task / partition.tiles();
    StagedTile tile;
    int64_t positions[kMaxTileItems];
    args.visit_pattern(batch, [&](const auto& pattern) {
      tile.stage(partition, pattern, task % partition.tiles());
      for (int i = 0; i < tile.entries; ++i) positions[i] = pattern.position(tile.first_slot + i);
    });
    int32_t segments[kMaxTileItems + kRun];
    find_segments(tile, segments);
    sample<kRegisterBytes / sizeof(Accumulator<T>)>(tile, segments, positions, batch);
  }

  // Slots past the last segment become absent, and read its row.
  SPARSERED_INLINE void find_segments(StagedTile& tile, int32_t* segments) const {
    const int last = lesser<int64_t>(tile.segments, args.shape.segments - 1 - tile.first_segment);
    if (last < tile.segments) {
      std::fill(tile.columns + tile.bounds[tile.segments], tile.columns + tile.entries, kAbsent);
    }
    // Marking starts and spreading them has no branch to mispredict.
    std::fill_n(segments, tile.entries + kRun, 0);
    for (int local = 1; local <= last; ++local)
      segments[tile.bounds[local]] = tile.first_segment + local;
    int32_t segment = lesser(tile.first_segment, args.shape.segments - 1);
    for (int i = 0; i < tile.entries + kRun; ++i)
      segments[i] = segment = greater(segment, segments[i]);
  }

  template <int kLanes>
  SPARSERED_INLINE void sample(const StagedTile& tile, const int32_t* segments,
                               const int64_t* positions, int64_t batch) const {
    const int64_t heads = args.shape.heads, features = args.shape.features,
                  width = heads * features;
    if constexpr (kLanes > 1) {
      if (features < kLanes) return sample<kLanes / 2>(tile, segments, positions, batch);
    }
    const int64_t row_bytes = args.row_bytes;
    const int64_t prefetched = kLanes > 1 ? lesser(row_bytes, kMaxPrefetchedBytes) : 0;
    const T *const left = args.left.of<T>(batch), *const right = args.right.of<T>(batch);
    T* const out = args.out_row<T>(batch, 0);
    for (int first = 0, entries = tile.entries; first < entries; first += kRun) {
      RunRows<T> rows;
      SPARSERED_UNROLL
      for (int k = 0; k < kRun; ++k) {
        rows.left[k] = left + segments[first + k] * width;
        rows.right[k] = right + greater(tile.columns[first + k], 0) * width;
      }
      for (int64_t offset = 0; offset < prefetched; offset += kCacheLineBytes) {
        SPARSERED_UNROLL
        for (int k = 0; k < kRun; ++k) {
          prefetch_row<1>(right + offset / sizeof(T), tile.columns[first + k + kPrefetchDistance],
                          row_bytes);
        }
      }
      for (int64_t head = 0; head < heads; ++head) {
        typename Simd<T, kLanes>::Values sums[kRun] = {};
        Accumulator<T> dots[kRun];
        multiply_run<T, kLanes>(rows, head * features, (head + 1) * features, sums, dots);
        SPARSERED_UNROLL
        for (int k = 0; k < kRun; ++k) {
          if (const int i = first + k; i < entries) {
            Simd<T, 1>::store(out + positions[i] * heads + head, tile.columns[i] < 0 ? 0 : dots[k]);
          }
        }
      }
    }
  }
};

}  // namespace

void Backend::run(const SampleArgs& args, void*) const {
  const Partition partition = partition_of(args.shape);
  visit_dtype(args.shape.dtype, [&]<class T>() {
    workers.for_each(args.shape.batch * partition.tiles(),
                     [&](int64_t i) { run_vectorized(SampleTask<T>{args, partition, i}); });
  });
}

}  // namespace sparsered::cpu
