// What each engine is called with. Arrays are dense and row-major, under one batch axis, and no
// size is zero.
#pragma once

#include "sparsered/core/dtypes.h"
#include "sparsered/core/pattern.h"

namespace sparsered {

// Kernels hold offsets within a dense row in 32 bits.
inline constexpr int64_t kMaxWidth = int64_t{1} << 27;

struct Operand {
  const void* data = nullptr;  // null where an optional operand is left out
  int64_t batch_stride = 0;    // in elements; 0 where the whole batch shares it

  template <class T>
  SPARSERED_INLINE const T* of(int64_t batch) const {
    return static_cast<const T*>(data) + batch * batch_stride;
  }
};

// All that a back end may use to choose a schedule and size its scratch.
struct ProductShape {
  int64_t batch, segments, entries, columns, heads, features;
  DType dtype;

  SPARSERED_INLINE int64_t width() const { return heads * features; }
};

struct ProductArgs {
  ProductShape shape;
  Operand offsets, milestones, columns, order;
  bool wide_indices;
  uint32_t row_bytes;  // of a dense operand

  // Calls `body` with one batch element's Pattern. Only staging loops are compiled for both widths.
  template <class Body>
  SPARSERED_INLINE void visit_pattern(int64_t batch, const Body& body) const {
    if (wide_indices) {
      body(pattern<int64_t>(batch));
    } else {
      body(pattern<int32_t>(batch));
    }
  }

  template <class Index>
  SPARSERED_INLINE Pattern<Index> pattern(int64_t batch) const {
    return {offsets.of<Index>(batch),          milestones.of<Index>(batch),
            columns.of<Index>(batch),          order.of<Index>(batch),
            static_cast<Index>(shape.entries), static_cast<Index>(shape.columns)};
  }
};

// out[segment, head] = the sum over the segment's entries of values[entry, head] * x[column, head].
struct FoldArgs : ProductArgs {
  Operand x;       // [columns, heads, features]
  Operand values;  // [entries, heads], optional
  void* out;       // [segments, heads, features]

  template <class T>
  SPARSERED_INLINE T* out_row(int64_t batch, int64_t segment) const {
    return static_cast<T*>(out) + (batch * shape.segments + segment) * shape.width();
  }
};

// out[entry, head] = dot(left[segment, head], right[column, head]), or 0 for an absent entry.
struct SampleArgs : ProductArgs {
  Operand left;   // [segments, heads, features]
  Operand right;  // [columns, heads, features]
  void* out;      // [entries, heads]

  template <class T>
  SPARSERED_INLINE T* out_row(int64_t batch, int64_t position) const {
    return static_cast<T*>(out) + (batch * shape.entries + position) * shape.heads;
  }
};

struct GroupShape {
  int64_t batch, segments, entries;
  bool wide_indices;
};

// A stable sort of entries by id. Those whose id is out of range go after the last segment.
struct GroupArgs {
  GroupShape shape;
  const void* ids;  // [entries]
  void* offsets;    // [segments + 1]
  void* order;      // [entries]
};

}  // namespace sparsered
