// Attention's score functors. A score is a sum of terms, one for each feature of a head's keys.
//
// Every term is symmetric in the receiver's key and the sender's, so a kernel calls them `own` and
// `other`, whichever way it walks the edges. `add_term` adds one to a sum. Its derivative by `own`
// is `by_key` times what `gate` lets through of a cotangent. Files that use these are built without
// implicit fused multiply-adds, so that a score has the same bits each time it is computed.
#pragma once

#include "sparsered/core/numbers.h"

namespace sparsered {

enum class Score { kDot, kGat, kGatv2 };
inline constexpr const char* kScoreNames[] = {"dot", "gat", "gatv2"};

template <class V>
struct ScoreInputs {
  V own, other, extra, negative_slope;
};

struct DotScore {
  static constexpr bool kIsScalar = false, kIsWeighted = false;

  template <class V>
  static SPARSERED_INLINE V add_term(const V& sum, const ScoreInputs<V>& in) {
    return Number<V>::multiply_add(in.own, in.other, sum);
  }
  template <class V>
  static SPARSERED_INLINE V gate(const V& x, const ScoreInputs<V>&) {
    return x;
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
    return gate<V>(in.own + in.other + in.extra, in);
  }
  template <class V>
  static SPARSERED_INLINE V gate(const V& x, const ScoreInputs<V>& in) {
    return in.own + in.other + in.extra > 0 ? x : x * in.negative_slope;
  }
  template <class V>
  static SPARSERED_INLINE V by_key(const ScoreInputs<V>&) {
    return V{} + 1;
  }
};

// `extra` is the feature's weight, and a sender's keys are its values too.
struct Gatv2Score {
  static constexpr bool kIsScalar = false, kIsWeighted = true;

  template <class V>
  static SPARSERED_INLINE V add_term(const V& sum, const ScoreInputs<V>& in) {
    return Number<V>::multiply_add(in.extra, gate(by_weight(in), in), sum);
  }
  template <class V>
  static SPARSERED_INLINE V gate(const V& x, const ScoreInputs<V>& in) {
    return by_weight(in) > 0 ? x : x * in.negative_slope;
  }
  template <class V>
  static SPARSERED_INLINE V by_key(const ScoreInputs<V>& in) {
    return in.extra;
  }
  template <class V>
  static SPARSERED_INLINE V by_weight(const ScoreInputs<V>& in) {
    return in.own + in.other;
  }
};

}  // namespace sparsered
