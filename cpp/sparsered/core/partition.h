// Cuts a pattern into tiles of equal work, however skewed its segments are.
//
// Lay out each segment's entries followed by one marker for its end, and cut that path of
// `segments + entries` items every `items` steps (the merge path). A tile *finishes* the segments
// whose markers it holds. Its first segment may have begun in an earlier tile, and its trailing
// entries belong to a segment that a later tile finishes. Slots past the last offset trail too.
#pragma once

#include "sparsered/core/portable.h"

namespace sparsered {

struct Tile {
  int64_t first_segment, first_slot;
  int segments, entries;

  // Where the tile's `local`-th segment starts among the tile's entries, for local <= segments.
  template <class Index>
  SPARSERED_INLINE int bound(const Index* offsets, int local) const {
    const int64_t slot = offsets[first_segment + local];
    return static_cast<int>(clamp(slot, first_slot, first_slot + entries) - first_slot);
  }
};

struct Partition {
  int64_t segments, entries;
  int items;

  SPARSERED_INLINE int64_t tiles() const { return ceil_div(segments + entries, items); }

  SPARSERED_INLINE int64_t cut(int64_t tile) const {
    return lesser(tile * items, segments + entries);
  }

  // True for the segments that tiles before `tile` finish; a search for the first false locates it.
  template <class Index>
  SPARSERED_INLINE bool finished_before(const Index* offsets, int64_t segment, int64_t tile) const {
    return offsets[segment + 1] < cut(tile) - segment;
  }

  // The tile between two searches' results. Clamps keep it in bounds even if offsets are noise.
  SPARSERED_INLINE Tile tile(int64_t index, int64_t first, int64_t last) const {
    const int64_t begin = cut(index), end = cut(index + 1);
    first = clamp(first, begin - entries, begin);
    last = clamp(last, greater(first, end - entries), first + end - begin);
    const int finished = static_cast<int>(last - first);
    return {first, begin - first, finished, static_cast<int>(end - begin) - finished};
  }

  // How many earlier tiles hold entries of the first segment that `tile` finishes.
  template <class Index>
  SPARSERED_INLINE int32_t tiles_behind(const Index* offsets,
                                        const Tile& tile) const {
    if (tile.segments == 0) return 0;
    const int64_t start = clamp<int64_t>(offsets[tile.first_segment], 0, tile.first_slot);
    return static_cast<int32_t>(ceil_div(tile.first_slot - start, items));
  }
};

}  // namespace sparsered
