// States made of states: several reductions at once, several features at once, and a whole range.
#pragma once

#include <cstddef>
#include <utility>

#include "sparsered/core/numbers.h"

namespace sparsered {

template <size_t kIndex, class State>
struct TuplePart {
  State part;
};

// A tuple's part by its place, or by its type if no other has it.
template <size_t kIndex, class State>
SPARSERED_INLINE const State& get(const TuplePart<kIndex, State>& tuple) {
  return tuple.part;
}
template <class State, size_t kIndex>
SPARSERED_INLINE const State& get(const TuplePart<kIndex, State>& tuple) {
  return tuple.part;
}

// The states of one row's features count the same entries. Saying so saves registers and work.
template <class State>
SPARSERED_INLINE void share_count(State& to, const State& from) {
  if constexpr (requires { to.copy_count(from); }) to.copy_count(from);
}

template <class Indices, class... States>
struct IndexedTuple;

template <size_t... kIndices, class... States>
struct IndexedTuple<std::index_sequence<kIndices...>, States...> : TuplePart<kIndices, States>... {
  static SPARSERED_INLINE IndexedTuple identity() { return {{States::identity()}...}; }

  template <class Value>
  static SPARSERED_INLINE IndexedTuple lift(const Value& value,
                                            const IntegerFor<Value>& position = {}) {
    return {{States::lift(value, position)}...};
  }

  SPARSERED_INLINE void merge(const IndexedTuple& later) {
    (static_cast<TuplePart<kIndices, States>&>(*this).part.merge(get<kIndices>(later)), ...);
  }

  SPARSERED_INLINE void copy_count(const IndexedTuple& other) {
    (share_count(static_cast<TuplePart<kIndices, States>&>(*this).part, get<kIndices>(other)), ...);
  }
};

// Several states that merge as one. Finish each part on its own, as in `get<0>(tuple).finish()`.
template <class... States>
using Tuple = IndexedTuple<std::index_sequence_for<States...>, States...>;

template <class... States>
SPARSERED_INLINE Tuple<States...> fuse(const States&... states) {
  return {{states}...};
}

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

  SPARSERED_INLINE void share_counts() {
    SPARSERED_UNROLL
    for (int i = 1; i < kCount; ++i) share_count(at[i], at[0]);
  }
};

// Merges `state_at(i)` for i in [begin, end) as a tree of fan-in 32, so that rounding error grows
// with the tree's depth and not with the range's length.
template <int kDepth = 2, int kBatch = 4, class StateAt>
SPARSERED_INLINE auto merge_range(int64_t begin, int64_t end, const StateAt& state_at) {
  auto state = decltype(state_at(begin))::identity();
  if constexpr (kDepth == 0) {
    // Reading kBatch states before merging any overlaps their latencies.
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
      state.merge(merge_range<kDepth - 1, kBatch>(i, lesser(i + kSpan, end), state_at));
    }
  }
  return state;
}

}  // namespace sparsered
