// Folds single numbers with vectors that run along the entries, each lane a state of its own.
#pragma once

#include <array>

#include "sparsered/cpu/tile.h"
#include "sparsered/cpu/vector_numbers.h"

namespace sparsered::cpu {

// Every field of a state of vectors is one vector, so they can all be treated alike.
template <class Integer, class State>
using Fields = std::array<Integer, sizeof(State) / sizeof(Integer)>;

template <class Integer, class State, class Change>
SPARSERED_INLINE State with_fields(const State& state, const Change& change) {
  auto fields = __builtin_bit_cast(Fields<Integer, State>, state);
#pragma GCC unroll 32
  for (size_t i = 0; i < fields.size(); ++i) fields[i] = change(i, fields[i]);
  return __builtin_bit_cast(State, fields);
}

// Leaves the merge of all lanes in lane 0.
template <class Integer, int kDistance, class State, int... kLane>
SPARSERED_INLINE State merge_lanes(State state, std::integer_sequence<int, kLane...> lanes) {
  state.merge(
      with_fields<Integer>(state, [](size_t, const Integer& field) __attribute__((always_inline)) {
        return __builtin_shufflevector(field, field, (kLane ^ kDistance)...);
      }));
  if constexpr (kDistance > 1) return merge_lanes<Integer, kDistance / 2>(state, lanes);
  return state;
}

// The state of entries [begin, end), in lane 0. For a vector's worth from entry `i` on,
// `values_at(i)` gives their values and `positions_at(i)` their positions, which are negative for
// absent ones.
template <class State, class ValuesAt, class PositionsAt>
SPARSERED_INLINE State fold_along(int begin, int end, const ValuesAt& values_at,
                                  const PositionsAt& positions_at) {
  using N = Number<decltype(values_at(0))>;
  using Integer = typename N::Integer;
  using Lane = typename Number<Integer>::Scalar;
  const State none = State::identity();
  const auto empty = __builtin_bit_cast(Fields<Integer, State>, none);
  const auto fold_run = [&](int first, int stop) __attribute__((always_inline)) {
    State state = none;
    for (int i = first; i < stop; i += N::kLanes) {
      const Integer positions = positions_at(i);
      const Integer sign = positions | (stop - 1 - i - lane_numbers<Lane, N::kLanes>());
      const Integer absent = sign >> (8 * sizeof(Lane) - 1);
      state.merge(with_fields<Integer>(
          State::lift(values_at(i), positions),
          [&](size_t k, const Integer& field)
              __attribute__((always_inline)) { return (field & ~absent) | (empty[k] & absent); }));
    }
    return state;
  };
  return merge_lanes<Integer, N::kLanes / 2>(
      fold_in_runs<kMaxRun * N::kLanes>(begin, end, fold_run),
      std::make_integer_sequence<int, N::kLanes>());
}

}  // namespace sparsered::cpu
