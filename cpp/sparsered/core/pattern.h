// A sparsity pattern as the kernels see it. Entries lie in *slots*, sorted by segment.
//
// No kernel trusts these arrays: a column out of range marks an absent entry, and the others are
// checked wherever they become addresses.
#pragma once

#include <type_traits>

#include "sparsered/core/portable.h"

namespace sparsered {

inline constexpr int32_t kAbsent = -1;

// Kernels hold columns and segment ids in 32 bits, whatever the stored index type.
inline constexpr int64_t kMaxSegments = INT32_MAX;

// A structure stores its partition at this grain, which saves every tile a search.
inline constexpr int kMilestoneSpacing = 128;

template <class Index>
struct Pattern {
  const Index* offsets;     // segment s owns slots [offsets[s], offsets[s + 1])
  const Index* milestones;  // the segments finished before item i * kMilestoneSpacing
  const Index* columns;     // by slot
  const Index* order;       // slot to position, or null where they are equal
  Index num_entries, num_columns;

  // For a kernel that reads no per-entry operand.
  SPARSERED_INLINE Pattern in_slot_order() const {
    return {offsets, milestones, columns, nullptr, num_entries, num_columns};
  }

  SPARSERED_INLINE int32_t checked_column(Index stored) const {
    return in_range(stored, num_columns) ? static_cast<int32_t>(stored) : kAbsent;
  }

  SPARSERED_INLINE int64_t checked_position(Index stored) const {
    return lesser<std::make_unsigned_t<Index>>(stored, num_entries - 1);
  }

  SPARSERED_INLINE int32_t column(int64_t slot) const { return checked_column(columns[slot]); }

  SPARSERED_INLINE int64_t position(int64_t slot) const {
    return order ? checked_position(order[slot]) : slot;
  }
};

}  // namespace sparsered
