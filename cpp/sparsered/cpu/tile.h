// One task's tile of the partition, staged so that inner loops see one index type and no noise.
#pragma once

#include <algorithm>

#include "sparsered/core/carries.h"

namespace sparsered::cpu {

inline constexpr int kMaxTileItems = 4096;
inline constexpr int kPrefetchDistance = 8;  // entries
// Entries that loops may read past the last. Folds that stream from memory prefetch this far ahead.
inline constexpr int kTilePadding = 48;
inline constexpr int kCacheLineBytes = 64;

// A tile takes some tens of microseconds: enough to be worth handing to another thread.
inline Partition partition_of(const ProductShape& shape, int64_t elements = 1 << 19) {
  const int64_t items = clamp<int64_t>(elements / shape.width(), 256, kMaxTileItems);
  return {shape.segments, shape.entries, round_up<int>(items, kMilestoneSpacing)};
}

inline int64_t joins_per_task(const ProductShape& shape) {
  return ceil_div(int64_t{1} << 16, shape.width());
}

struct StagedTile : Tile {
  Split split;
  // Segment i has entries [bounds[i], bounds[i + 1]); number `segments` has the trailing ones.
  int32_t bounds[kMaxTileItems + 2];
  int32_t columns[kMaxTileItems + kTilePadding];

  template <class Index>
  SPARSERED_INLINE void stage(const Partition& partition, const Pattern<Index> pattern,
                              int64_t index) {
    const Tile tile = partition.tile(pattern, index);
    static_cast<Tile&>(*this) = tile;
    split = Split::of(partition, tile, tile.slots(pattern, 0));
    const Index* offsets = pattern.offsets + tile.first_segment;
    for (int i = 0; i <= tile.segments; ++i) bounds[i] = tile.clip(offsets[i]);
    bounds[segments + 1] = entries;
    for (int i = 0; i < tile.entries; ++i) columns[i] = pattern.column(tile.first_slot + i);
    std::fill_n(columns + entries, kTilePadding, kAbsent);
  }
};

inline constexpr int kMaxRun = 256;  // entries merged in a row, which bounds rounding error

template <int kRun, class FoldRun>
SPARSERED_INLINE auto fold_in_runs(int first, int stop, const FoldRun& fold_run) {
  auto state = fold_run(first, lesser(first + kRun, stop));
  for (int i = first + kRun; i < stop; i += kRun) state.merge(fold_run(i, lesser(i + kRun, stop)));
  return state;
}

// Prefetching never faults, so the address need not be valid: an absent column's is not.
template <int kBytes>
SPARSERED_INLINE void prefetch_row(const void* base, int32_t column, int64_t row_bytes) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(base) + column * row_bytes;
  SPARSERED_UNROLL
  for (int offset = 0; offset < kBytes; offset += kCacheLineBytes) {
    __builtin_prefetch(reinterpret_cast<const void*>(address + offset));
  }
}

}  // namespace sparsered::cpu
