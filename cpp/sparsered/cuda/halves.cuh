// Lets Sum, Product, Min and Max hold CUDA's half-precision types and their pairs, and ArgMin and
// ArgMax the single ones. They then compute in that precision, so widen a long sum to float first.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "sparsered/core/numbers.h"

namespace sparsered {

template <class Value, class Scalar>
struct HalfNumber {
  using Integer = int32_t;
  static constexpr bool kIsReal = true;

  static SPARSERED_INLINE Value highest() { return of(INFINITY); }
  static SPARSERED_INLINE Value lowest() { return of(-INFINITY); }
  static SPARSERED_INLINE Value from(Integer integer) { return of(integer); }

  template <bool kGreatest>
  static SPARSERED_INLINE Value extreme(Value a, Value b) {
    if constexpr (std::is_same_v<Value, Scalar>) {
      return kGreatest ? __hmax_nan(a, b) : __hmin_nan(a, b);
    } else {
      using Lane = HalfNumber<Scalar, Scalar>;
      return {Lane::template extreme<kGreatest>(a.x, b.x),
              Lane::template extreme<kGreatest>(a.y, b.y)};
    }
  }

 private:
  static SPARSERED_INLINE Value of(float value) {
    if constexpr (std::is_same_v<Value, Scalar>) {
      return Scalar(value);
    } else {
      return {Scalar(value), Scalar(value)};
    }
  }
};

template <>
struct Number<__half> : HalfNumber<__half, __half> {};
template <>
struct Number<__half2> : HalfNumber<__half2, __half> {};
template <>
struct Number<__nv_bfloat16> : HalfNumber<__nv_bfloat16, __nv_bfloat16> {};
template <>
struct Number<__nv_bfloat162> : HalfNumber<__nv_bfloat162, __nv_bfloat16> {};

}  // namespace sparsered
