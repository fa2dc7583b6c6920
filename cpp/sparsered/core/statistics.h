// What a fold can report of each segment, and the few fused states that are compiled to do it.
#pragma once

#include <stdexcept>

#include "sparsered/core/compose.h"
#include "sparsered/core/states.h"

namespace sparsered {

// Real ones come first, and have the accumulator's type. The others are int32.
enum Statistic {
  kSum,
  kMean,
  kMin,
  kMax,
  kCentre,
  kVariance,
  kShift,
  kExpSum,
  kProduct,
  kNonzeroProduct,
  kMinTies,
  kMaxTies,
  kArgMin,
  kArgMax,
  kZeros,
  kNumStatistics
};
inline constexpr int kFirstIntegerStatistic = kMinTies;
inline constexpr const char* kStatisticNames[kNumStatistics] = {
    "sum",  "mean",         "min",      "max",      "centre", "var",    "shift", "exp_sum",
    "prod", "nonzero_prod", "min_ties", "max_ties", "argmin", "argmax", "zeros"};

template <class State, class Part>
concept Holds = requires(const State& state) { get<Part>(state); };

template <class V, bool kGreatest, class State>
SPARSERED_INLINE auto extreme_of(const State& state) {
  const auto unless_empty = [&](const auto& part) __attribute__((always_inline)) {
    if constexpr (Holds<State, Count<V>>) return get<Count<V>>(state).count == 0 ? V{} : part.value;
  };
  if constexpr (Holds<State, Extreme<V, kGreatest>>) {
    return unless_empty(get<Extreme<V, kGreatest>>(state));
  } else if constexpr (Holds<State, TiedExtreme<V, kGreatest>>) {
    return unless_empty(get<TiedExtreme<V, kGreatest>>(state));
  } else if constexpr (Holds<State, ArgExtreme<V, kGreatest>>) {
    return unless_empty(get<ArgExtreme<V, kGreatest>>(state));
  }
}

// Returns void if the state does not hold what the statistic needs.
template <int kWhich, class V, class State>
SPARSERED_INLINE auto statistic(const State& state) {
  if constexpr (kWhich == kSum && Holds<State, Sum<V>>) {
    return get<Sum<V>>(state).finish();
  } else if constexpr (kWhich == kMean && Holds<State, Sum<V>> && Holds<State, Count<V>> &&
                       Number<V>::kIsReal) {
    const auto count = get<Count<V>>(state).finish();
    return get<Sum<V>>(state).finish() / Number<V>::from(count == 0 ? count + 1 : count);
  } else if constexpr (kWhich == kMin || kWhich == kMax) {
    return extreme_of<V, kWhich == kMax>(state);
  } else if constexpr (kWhich == kCentre && Holds<State, Moments<V>>) {
    return get<Moments<V>>(state).mean();
  } else if constexpr (kWhich == kVariance && Holds<State, Moments<V>>) {
    return get<Moments<V>>(state).finish();
  } else if constexpr (kWhich == kShift && Holds<State, LogSumExp<V>>) {
    return get<LogSumExp<V>>(state).shift;
  } else if constexpr (kWhich == kExpSum && Holds<State, LogSumExp<V>>) {
    return get<LogSumExp<V>>(state).total;
  } else if constexpr (kWhich == kProduct && Holds<State, Product<V>>) {
    return get<Product<V>>(state).finish();
  } else if constexpr (kWhich == kNonzeroProduct && Holds<State, Zeros<V>>) {
    return get<Zeros<V>>(state).others;
  } else if constexpr (kWhich == kMinTies && Holds<State, TiedMin<V>>) {
    return get<TiedMin<V>>(state).ties;
  } else if constexpr (kWhich == kMaxTies && Holds<State, TiedMax<V>>) {
    return get<TiedMax<V>>(state).ties;
  } else if constexpr (kWhich == kArgMin && Holds<State, ArgMin<V>>) {
    return get<ArgMin<V>>(state).finish();
  } else if constexpr (kWhich == kArgMax && Holds<State, ArgMax<V>>) {
    return get<ArgMax<V>>(state).finish();
  } else if constexpr (kWhich == kZeros && Holds<State, Zeros<V>>) {
    return get<Zeros<V>>(state).finish();
  }
}

template <int kWhich, class V, class State>
inline constexpr bool kReports =
    !std::is_void_v<decltype(statistic<kWhich, V>(std::declval<State>()))>;

// Calls `body.operator()<kWhich>()` for each statistic that the state can report.
template <class V, class State, int kWhich = 0, class Body>
SPARSERED_INLINE void for_each_statistic(const Body& body) {
  if constexpr (kWhich < kNumStatistics) {
    if constexpr (kReports<kWhich, V, State>) body.template operator()<kWhich>();
    for_each_statistic<V, State, kWhich + 1>(body);
  }
}

template <class V, class State, int... kWhich>
constexpr uint32_t reported_bits(std::integer_sequence<int, kWhich...>) {
  return ((uint32_t{kReports<kWhich, V, State>} << kWhich) | ...);
}

// A tuple of states, for whichever value type a back end works in.
template <template <class> class... Parts>
struct Fused {
  template <class V>
  using State = Tuple<Parts<V>...>;
};

namespace fused {
using Total = Fused<Sum>;
using Peak = Fused<Count, TiedMax>;
using Range = Fused<Count, Sum, Min, Max>;
using Exponentials = Fused<LogSumExp>;
using Factors = Fused<Product, Zeros>;
using LeastPosition = Fused<Count, ArgMin>;
using GreatestPosition = Fused<Count, ArgMax>;
using Positions = Fused<Count, ArgMin, ArgMax>;
using TiedRange = Fused<Count, Sum, TiedMin, TiedMax>;
using Spread = Fused<Count, Sum, Min, Max, Moments>;
using TiedSpread = Fused<Count, Sum, TiedMin, TiedMax, Moments>;
using Integers = Fused<Count, Sum, ArgMin, ArgMax, Product, Zeros>;
using Everything =
    Fused<Count, Sum, TiedMin, TiedMax, ArgMin, ArgMax, Moments, LogSumExp, Product, Zeros>;
}  // namespace fused

template <class Acc, class First, class... Rest, class Body>
auto visit_first_covering(uint32_t wanted, const Body& body) {
  using State = typename First::template State<Acc>;
  const uint32_t covered =
      reported_bits<Acc, State>(std::make_integer_sequence<int, kNumStatistics>());
  if ((wanted & ~covered) == 0) return body.template operator()<First>();
  if constexpr (sizeof...(Rest) == 0) {
    throw std::invalid_argument("jax_sparsered: this type has no such statistic");
  } else {
    return visit_first_covering<Acc, Rest...>(wanted, body);
  }
}

// Returns `body.operator()<F>()` for the lightest Fused F that has the `wanted` bits' statistics.
// Each costs build time, so only float32 and int32 have many, and not on `kRare` paths.
template <class Acc, bool kRare = false, class Body>
auto visit_fused(uint32_t wanted, const Body& body) {
  using namespace fused;
  if constexpr (std::is_same_v<Acc, int32_t> && !kRare) {
    return visit_first_covering<Acc, Total, Factors, Range, Integers>(wanted, body);
  } else if constexpr (std::is_integral_v<Acc>) {
    return visit_first_covering<Acc, Integers>(wanted, body);
  } else if constexpr (kRare || std::is_same_v<Acc, double>) {
    return visit_first_covering<Acc, Total, TiedRange, Everything>(wanted, body);
  } else {
    return visit_first_covering<Acc, Total, Peak, Range, Exponentials, Factors, LeastPosition,
                                GreatestPosition, Positions, TiedRange, Spread, TiedSpread,
                                Everything>(wanted, body);
  }
}

}  // namespace sparsered
