// What states need of a value beyond its operators. Back ends specialise this for their own
// vectors and half-precision types.
#pragma once

#include <cmath>
#include <limits>
#include <numbers>

#include "sparsered/core/portable.h"

namespace sparsered {

template <class Value>
struct Number {
  using Integer = int32_t;  // a count or a position, for each lane of a Value
  static constexpr bool kIsReal = std::is_floating_point_v<Value>;

  static SPARSERED_INLINE Value highest() { return kHighest; }
  static SPARSERED_INLINE Value lowest() { return kLowest; }
  static SPARSERED_INLINE Value from(Integer integer) { return integer; }

  // For exponents of at most 0, where the absolute error stays within a few units of 1's last
  // place.
  static SPARSERED_INLINE Value exp(Value value) {
#ifdef __CUDA_ARCH__
    if constexpr (std::is_same_v<Value, float>) {
      asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(value) : "f"(value * std::numbers::log2e_v<float>));
      return value;
    }
#endif
    return std::exp(value);
  }

  // 0 where there is no difference, as between equal infinities.
  static SPARSERED_INLINE Value negated_distance(Value a, Value b) {
    return std::fmin(-std::fabs(a - b), Value{});
  }

  // Fused on a GPU, even in files that forbid it elsewhere.
  static SPARSERED_INLINE Value multiply_add(Value a, Value b, Value c) {
#ifdef __CUDA_ARCH__
    return fma(a, b, c);
#else
    return a * b + c;
#endif
  }

  // A NaN wins.
  template <bool kGreatest>
  static SPARSERED_INLINE Value extreme(Value a, Value b) {
#if __CUDA_ARCH__ >= 800
    if constexpr (std::is_same_v<Value, float>) {
      if constexpr (kGreatest) asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
      if constexpr (!kGreatest) asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
      return a;
    }
#endif
    return (kGreatest ? b > a : b < a) || b != b ? b : a;
  }

  // May be two units in the last place off.
  static SPARSERED_INLINE Value quick_ratio(Value a, Value b) {
#ifdef __CUDA_ARCH__
    if constexpr (std::is_same_v<Value, float>) return __fdividef(a, b);
#endif
    return a / b;
  }

 private:
  using Limits = std::numeric_limits<Value>;
  static constexpr Value kHighest = kIsReal ? Limits::infinity() : Limits::max();
  static constexpr Value kLowest = kIsReal ? Value{} - Limits::infinity() : Limits::min();
};

template <class Value>
using IntegerFor = typename Number<Value>::Integer;

}  // namespace sparsered
