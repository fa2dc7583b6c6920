// The sample engine: each entry gets the dot product of its segment's row and its column's row.
// A task takes one tile of the partition.
#include "sparsered/cpu/backend.h"
#include "sparsered/cpu/dispatch.h"
#include "sparsered/cpu/simd.h"
#include "sparsered/cpu/tile.h"

namespace sparsered::cpu {
namespace {

// Whole vectors first, and then what is left with ever narrower ones.
template <class T, int kLanes>
SPARSERED_INLINE Accumulator<T> dot(const T* left, const T* right, int64_t count,
                                    typename Simd<T, kLanes>::Values sums) {
  using Lanes = Simd<T, kLanes>;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) sums += Lanes::load(left + i) * Lanes::load(right + i);
  if constexpr (kLanes > 1) {
    if (i < count) {
      typename Simd<T, kLanes / 2>::Values halves[2];
      std::memcpy(halves, &sums, sizeof sums);
      return dot<T, kLanes / 2>(left + i, right + i, count - i, halves[0] + halves[1]);
    }
  }
  return sum_lanes<Accumulator<T>, kLanes>(sums);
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
    sample<kRegisterBytes / sizeof(Accumulator<T>)>(tile, positions, batch);
  }

  template <int kLanes>
  SPARSERED_INLINE void sample(const StagedTile& tile, const int64_t* positions, int64_t batch) const {
    const int64_t heads = args.shape.heads, features = args.shape.features, width = heads * features;
    if constexpr (kLanes > 1) {
      if (features < kLanes) return sample<kLanes / 2>(tile, positions, batch);
    }
    const int64_t row_bytes = args.row_bytes;
    const int64_t prefetched = kLanes > 1 ? lesser<int64_t>(row_bytes, 512) : 0;
    const T* const right = args.right.of<T>(batch);
    T* const outs = args.out_row<T>(batch, 0);
    for (int local = 0; local <= tile.segments; ++local) {
      const int64_t segment = tile.first_segment + local;
      const bool is_real = segment < args.shape.segments;
      const T* const left = args.left.of<T>(batch) + segment * width;
      for (int i = tile.bounds[local], stop = tile.bounds[local + 1]; i < stop; ++i) {
        for (int64_t offset = 0; offset < prefetched; offset += kCacheLineBytes) {
          prefetch_row<1>(right + offset / sizeof(T), tile.columns[i + kPrefetchDistance], row_bytes);
        }
        T* const out = outs + positions[i] * heads;
        if (!is_real || tile.columns[i] < 0) [[unlikely]] {
          std::fill_n(out, heads, T{});
          continue;
        }
        const T* const row = right + tile.columns[i] * width;
        for (int64_t head = 0; head < heads; ++head) {
          const int64_t first = head * features;
          Simd<T, 1>::store(out + head, dot<T, kLanes>(left + first, row + first, features, typename Simd<T, kLanes>::Values{}));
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
