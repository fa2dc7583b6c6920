// Attention's score functors. A score is a sum of terms, one for each feature of a head's keys.
//
// Every term is symmetric in the receiver's key and the sender's, so a kernel calls them `own` and
// `other`, whichever way it walks the edges. `add_term` adds one to a sum, and `by_key` is its
// derivative by `own`. Files that use these are built without implicit fused multiply-adds, so that
// a score has the same bits each time it is computed.
#pragma once

#include "sparsered/core/numbers.h"

namespace sparsered {

enum class Score { kDot, kGat, kGatv2 };
inline constexpr const char* kScoreNames[] = {"dot", "gat", "gatv2"};

template <class V>
struct ScoreInputs {
  V own, other, extra, negative_slope;
};

template <class V>
SPARSERED_INLINE V leaky_relu(const V& x, const V& negative_slope) {
  return x > 0 ? x : x * negative_slope;
}

struct DotScore {
  static constexpr bool kIsScalar = false, kIsWeighted = false;

  template <class V>
  static SPARSERED_INLINE V add_term(const V& sum, const ScoreInputs<V>& in) {
    return Number<V>::multiply_add(in.own, in.other, sum);
  }
  template <class V>
  static SPARSERED_INLINE V by_key(const ScoreInputs<V>& in) {
    return in.other;
  }
};

// Keys have one feature, and `extra` is the edge's own score.
struct GatScore {
  static constexpr bool kIsScalar = true, kIsWeighted = false;

  template <class V>
  static SPARSERED_INLINE V add_term(const V&, const ScoreInputs<V>& in) {
    return leaky_relu<V>(in.own + in.other + in.extra, in.negative_slope);
  }
  template <class V>
  static SPARSERED_INLINE V by_key(const ScoreInputs<V>& in) {
    return in.own + in.other + in.extra > 0 ? V{} + 1 : in.negative_slope;
  }
};

// `extra` is the feature's weight, and a sender's keys are its values too.
struct Gatv2Score {
  static constexpr bool kIsScalar = false, kIsWeighted = true;

  template <class V>
  static SPARSERED_INLINE V add_term(const V& sum, const ScoreInputs<V>& in) {
    return Number<V>::multiply_add(in.extra, by_weight(in), sum);
  }
  template <class V>
  static SPARSERED_INLINE V by_key(const ScoreInputs<V>& in) {
    return in.own + in.other > 0 ? in.extra : in.extra * in.negative_slope;
  }
  template <class V>
  static SPARSERED_INLINE V by_weight(const ScoreInputs<V>& in) {
    return leaky_relu<V>(in.own + in.other, in.negative_slope);
  }
};

}  // namespace sparsered
