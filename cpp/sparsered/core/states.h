// A reduction is a state with `identity`, `lift`, `merge` and `finish`. Lanes, blocks, tiles and
// CPU threads all merge the same states, in an order that depends on the structure alone.
#pragma once

#include <cstddef>

#include "sparsered/core/portable.h"

namespace sparsered {

// `Value` is a number or a SIMD vector of numbers.
template <class Value>
struct Sum {
  Value total;

  static SPARSERED_INLINE Sum identity() { return {Value{}}; }
  static SPARSERED_INLINE Sum lift(const Value& message) { return {message}; }
  SPARSERED_INLINE void merge(const Sum& later) { total += later.total; }
  SPARSERED_INLINE Value finish() const { return total; }
};

// The states of several features side by side, which merge as one.
template <class State, int kCount>
struct alignas(greater(alignof(State), sizeof(State) * kCount % 16 ? 1 : size_t{16})) Each {
  State at[kCount];

  static SPARSERED_INLINE Each identity() {
    Each each;
    SPARSERED_UNROLL
    for (int i = 0; i < kCount; ++i) each.at[i] = State::identity();
    return each;
  }

  SPARSERED_INLINE void merge(const Each& later) {
    SPARSERED_UNROLL
    for (int i = 0; i < kCount; ++i) at[i].merge(later.at[i]);
  }
};

// Merges `state_at(i)` for i in [begin, end) as a tree of fan-in 32, so that rounding error grows
// with the tree's depth and not with the range's length.
template <int kDepth = 2, class StateAt>
SPARSERED_INLINE auto merge_range(int64_t begin, int64_t end, const StateAt& state_at) {
  auto state = decltype(state_at(begin))::identity();
  if constexpr (kDepth == 0) {
    // Reading several states before merging any overlaps their latencies.
    constexpr int kBatch = 4;
    for (int64_t first = begin; first < end; first += kBatch) {
      decltype(state) batch[kBatch];
      SPARSERED_UNROLL
      for (int k = 0; k < kBatch; ++k) batch[k] = state_at(lesser(first + k, end - 1));
      SPARSERED_UNROLL
      for (int k = 0; k < kBatch; ++k) {
        if (first + k < end) state.merge(batch[k]);
      }
    }
  } else {
    constexpr int64_t kSpan = int64_t{1} << (5 * kDepth);
    for (int64_t i = begin; i < end; i += kSpan) {
      state.merge(merge_range<kDepth - 1>(i, lesser(i + kSpan, end), state_at));
    }
  }
  return state;
}

}  // namespace sparsered
