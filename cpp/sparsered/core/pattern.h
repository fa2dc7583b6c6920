// A sparsity pattern as the kernels see it. Entries lie in *slots*, sorted by segment.
//
// No kernel trusts these arrays: a column out of range marks an absent entry, and offsets and
// orders are checked wherever they become addresses.
#pragma once

#include "sparsered/core/portable.h"

namespace sparsered {

inline constexpr int32_t kAbsent = -1;

// Kernels hold columns and segment ids in 32 bits, whatever the stored index type.
inline constexpr int64_t kMaxSegments = INT32_MAX;

// Where a slot's entry lies: its row of the dense operand and its place in the caller's order.
struct Entry {
  int32_t column;
  int64_t position;
};

template <class Index>
struct Pattern {
  const Index* offsets;  // segment s owns slots [offsets[s], offsets[s + 1])
  const Index* columns;  // by slot
  const Index* order;    // slot to position, or null where they are equal
  int64_t num_entries;
  int64_t num_columns;

  SPARSERED_INLINE int32_t column(int64_t slot) const {
    const Index stored = columns[slot];
    return in_range(stored, num_columns) ? static_cast<int32_t>(stored) : kAbsent;
  }

  SPARSERED_INLINE int64_t position(int64_t slot) const {
    const int64_t stored = order ? order[slot] : slot;
    return in_range(stored, num_entries) ? stored : slot;
  }

  SPARSERED_INLINE Entry entry(int64_t slot) const { return {column(slot), position(slot)}; }
};

}  // namespace sparsered
