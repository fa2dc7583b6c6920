// An entry's *message*, `x` combined with its value, and the cotangent that flows back to it.
//
// That cotangent is a sum of *terms*. Each weighs a scale by a function of the message and an
// anchor, where the scale and the anchor belong to the entry's segment. Files that use these
// functions are built without fused multiply-adds, so that a message has the same bits each time it
// is computed.
#pragma once

#include "sparsered/core/numbers.h"

namespace sparsered {

enum class Combine { kNone, kMul, kAdd, kSub, kDiv };
inline constexpr const char* kCombineNames[] = {"none", "mul", "add", "sub", "div"};

enum class Weight { kConstant, kEqual, kCentred, kExponential, kInverse };
inline constexpr const char* kWeightNames[] = {"constant", "equal", "centred", "exponential",
                                               "inverse"};

template <class V>
SPARSERED_INLINE V combine(Combine how, const V& x, const V& value) {
  if (how == Combine::kNone) return x;
  if (how == Combine::kMul) return x * value;
  if constexpr (Number<V>::kIsReal) {
    if (how == Combine::kDiv) return x / value;
  }
  return how == Combine::kAdd ? x + value : x - value;
}

template <class V>
SPARSERED_INLINE V weigh(Weight weight, const V& message, const V& anchor, const V& scale) {
  if (weight == Weight::kEqual) {
    const V otherwise = message == message ? V{} : message;  // a NaN shows in its gradient too
    return message == anchor ? scale : otherwise;
  }
  if (weight == Weight::kConstant) return scale;
  if (weight == Weight::kCentred) return (message - anchor) * scale;
  if (weight == Weight::kExponential) return Number<V>::exp(message - anchor) * scale;
  return message == 0 ? V{} : scale / message;
}

// How a message's cotangent combines with the value to give that of its `x`.
SPARSERED_INLINE Combine pulling_to_x(Combine how) {
  return how == Combine::kMul || how == Combine::kDiv ? how : Combine::kNone;
}

template <class V>
SPARSERED_INLINE V pull_to_value(Combine how, const V& cotangent, const V& x, const V& value) {
  if (how == Combine::kMul) return cotangent * x;
  if (how == Combine::kDiv) return -cotangent * (x / value) / value;
  return how == Combine::kSub ? -cotangent : cotangent;
}

}  // namespace sparsered
