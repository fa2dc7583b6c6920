// Cuts a pattern into tiles of equal work, however skewed its segments are.
//
// Lay out each segment's entries followed by one marker for its end, and cut that path of
// `segments + entries` items every `items` steps (the merge path). A tile *finishes* the segments
// whose markers it holds. Its first segment may have begun in an earlier tile, and its trailing
// entries belong to a segment that a later tile finishes. Slots past the last offset trail too.
#pragma once

#include "sparsered/core/pattern.h"

namespace sparsered {

// A range of slots, or of one tile's entries counted from its first.
template <class Index>
struct Span {
  Index begin, end;
};

// A tile's segments are numbered from 0, and number `segments` has its trailing entries.
struct Tile {
  int64_t first_segment, first_slot;
  int segments, entries;

  // Only loads, so that a GPU thread can ask early and wait late.
  template <class Index>
  SPARSERED_INLINE Span<Index> slots(const Pattern<Index>& pattern, int local) const {
    const Index* offsets = pattern.offsets + first_segment;
    return {offsets[lesser(local, segments)],
            local < segments ? offsets[local + 1] : pattern.num_entries};
  }

  // The tile's entry that is nearest to a slot, or its end.
  template <class Index>
  SPARSERED_INLINE int clip(Index slot) const {
    const Index first = first_slot;
    return static_cast<int>(clamp<Index>(slot, first, first + entries) - first);
  }

  template <class Index>
  SPARSERED_INLINE Span<int> clip(const Span<Index>& slots) const {
    return {clip(slots.begin), clip(slots.end)};
  }
};

struct Partition {
  int64_t segments, entries;
  int items;  // a multiple of kMilestoneSpacing

  SPARSERED_INLINE int64_t tiles() const { return ceil_div(segments + entries, items); }

  // Each `lesser` keeps the tile in bounds even if the milestones are noise.
  template <class Index>
  SPARSERED_INLINE Tile tile(const Pattern<Index>& pattern, int64_t index) const {
    using Count = std::make_unsigned_t<Index>;  // holds segments + entries
    const Count all_segments = segments, all_entries = entries, begin = index * items;
    const Count remaining = all_segments + all_entries - begin;
    const Count size = lesser<Count>(items, remaining);
    const Count before = pattern.milestones[begin / kMilestoneSpacing];
    const Count after =
        size < remaining ? pattern.milestones[(begin + size) / kMilestoneSpacing] : all_segments;

    const Count first = lesser(before, lesser(begin, all_segments));
    const Count slot = lesser(begin - first, all_entries);
    const Count finished = lesser(after - first, lesser(size, all_segments - first));
    return {static_cast<int64_t>(first), static_cast<int64_t>(slot), static_cast<int>(finished),
            static_cast<int>(lesser(size - finished, all_entries - slot))};
  }
};

}  // namespace sparsered
