// Lets states hold SIMD vectors.
#pragma once

#include <numbers>

#include "sparsered/core/numbers.h"
#include "sparsered/cpu/simd.h"

namespace sparsered {

template <class Values>
  requires requires(Values values) { values[0]; }
struct Number<Values> {
  using Scalar = std::remove_cvref_t<decltype(Values{}[0])>;
  static constexpr int kLanes = sizeof(Values) / sizeof(Scalar);
  using Integer = cpu::Vector<std::conditional_t<sizeof(Scalar) == 8, int64_t, int32_t>, kLanes>;
  static constexpr bool kIsReal = Number<Scalar>::kIsReal;

  static SPARSERED_INLINE Values highest() { return Values{} + Number<Scalar>::highest(); }
  static SPARSERED_INLINE Values lowest() { return Values{} + Number<Scalar>::lowest(); }
  static SPARSERED_INLINE Values from(const Integer& integer) {
    return __builtin_convertvector(integer, Values);
  }
  static SPARSERED_INLINE Values quick_ratio(const Values& a, const Values& b) { return a / b; }
  static SPARSERED_INLINE Values multiply_add(const Values& a, const Values& b, const Values& c) {
    return a * b + c;
  }
  static SPARSERED_INLINE Values negated_distance(const Values& a, const Values& b) {
    const Values drop = a < b ? a - b : b - a;
    return drop < 0 ? drop : Values{};
  }

  template <bool kGreatest>
  static SPARSERED_INLINE Values extreme(const Values& a, const Values& b) {
    // Nested selects that share an arm are merged, and GCC 12 then does AVX-512 lane by lane.
    const Values ordered = kGreatest ? (b > a ? b : a) : (b < a ? b : a);
    if constexpr (kIsReal) return b == b ? ordered : b + b;
    return ordered;
  }

  // For exponents of at most 0.
  static SPARSERED_INLINE Values exp(Values x) {
    if constexpr (std::is_same_v<Scalar, float>) {
      // exp(x) = 2^n exp(r), where adding kRound leaves n in a float's lowest bits.
      constexpr float kRound = 0x1.8p23f, kLn2High = 0x1.62ep-1f, kLn2Low = 3.1946183e-5f;
      const Values rounded = x * std::numbers::log2e_v<float> + kRound, n = rounded - kRound;
      const Values r = x - n * kLn2High - n * kLn2Low;
      Values series = Values{} + 1;
      SPARSERED_UNROLL
      for (int power = 7; power > 0; --power) series = series * (r * (1.0f / power)) + 1;
      using Bits = cpu::Vector<uint32_t, kLanes>;
      const Bits two_to_n = (__builtin_bit_cast(Bits, rounded) + 127) << 23;
      return x < -87.3f ? Values{} : series * __builtin_bit_cast(Values, two_to_n);
    } else {
      for (int lane = 0; lane < kLanes; ++lane) x[lane] = std::exp(x[lane]);
      return x;
    }
  }
};

}  // namespace sparsered
