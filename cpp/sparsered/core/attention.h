// Attention, as three *sweeps* over the edges that store nothing for any of them.
//
// The forward sweep folds a softmax-weighted sum, and saves each receiver's statistics. The
// backward pass recomputes the weights from them: by receiver for the queries' cotangent, and by
// sender for those of the keys and values. In every sweep the segment's node is `own`, and the
// column's is `other`. A receiver's "values" are the cotangent of its result.
#pragma once

#include <numeric>

#include "sparsered/core/arguments.h"
#include "sparsered/core/scores.h"

namespace sparsered {

enum class Sweep { kForward, kByReceiver, kBySender };
inline constexpr const char* kSweepNames[] = {"forward", "by_receiver", "by_sender"};

// Rows of keys, unless they are scalars, and rows of values are a multiple of this long.
inline constexpr int kAttentionGrainBytes = 16;

// `features` are those of the keys or of the values, whichever are more.
struct AttentionShape : ProductShape {
  int64_t common_features;  // the greatest divisor of both, leaving scalar keys aside
  Score score;
  Sweep sweep;

  static AttentionShape of(ProductShape keys, int64_t value_features, Score score, Sweep sweep) {
    const int64_t common =
        score == Score::kGat ? value_features : std::gcd(keys.features, value_features);
    keys.features = greater(keys.features, value_features);
    return {keys, common, score, sweep};
  }
};

// Returns `body.operator()<Functor, kSweep>()`.
template <class Body>
auto visit_attention(const AttentionShape& shape, const Body& body) {
  const auto with = [&]<class Functor>() {
    using enum Sweep;
    if (shape.sweep == kForward) return body.template operator()<Functor, kForward>();
    if (shape.sweep == kByReceiver) return body.template operator()<Functor, kByReceiver>();
    return body.template operator()<Functor, kBySender>();
  };
  if (shape.score == Score::kDot) return with.template operator()<DotScore>();
  if (shape.score == Score::kGat) return with.template operator()<GatScore>();
  return with.template operator()<Gatv2Score>();
}

// In both precisions, so that no kernel converts it.
struct Constant {
  float single;
  double twice;

  template <class Acc>
  SPARSERED_INLINE Acc as() const {
    if constexpr (std::is_same_v<Acc, float>)
      return single;
    else
      return twice;
  }
};

// One head's draws, with MurmurHash3's finaliser for a hash. The seed has a word for the entries
// and one for each head. An entry's label, if there are any, stands for its position.
class Dropout {
 public:
  SPARSERED_INLINE Dropout(const uint32_t* seed, const uint32_t* labels, const ProductShape& shape,
                           uint32_t head)
      : labels_(labels),
        labelled_(labels ? shape.entries : 0),
        first_(seed[0]),
        second_(mix(seed[1 + lesser<uint32_t>(head, shape.heads - 1)])) {}

  SPARSERED_INLINE bool keeps(uint32_t position, uint32_t threshold) const {
    if (position < labelled_) position = labels_[position];
    return mix(mix(position + first_) ^ second_) >> 1 >= threshold;
  }

 private:
  static SPARSERED_INLINE uint32_t mix(uint32_t word) {
    word = (word ^ word >> 16) * 0x85ebca6b;
    word = (word ^ word >> 13) * 0xc2b2ae35;
    return word ^ word >> 16;
  }

  const uint32_t* labels_;
  uint32_t labelled_, first_, second_;
};

// What the backward pass knows of one receiver and head.
template <class Acc>
struct alignas(16) Receiver {
  Acc anchor, share;  // an edge weighs exp(logit - anchor) * share
  Acc mean_product;   // the dot product of the result and its cotangent
  Acc score;          // its key, where that is a scalar

  // `product` is the dot product of the edge's values and the result's cotangent, after dropout.
  SPARSERED_INLINE Acc logit_cotangent(Acc weight, Acc product) const {
    return weight * (product - mean_product);
  }
};

struct AttentionArgs : ProductArgs {
  uint32_t key_features, value_features, key_row_bytes, value_row_bytes, threshold;
  Score score;
  Sweep sweep;
  Constant scale, negative_slope, kept_weight;
  Operand own_keys, other_keys;      // [nodes, heads, key_features]
  Operand own_values, other_values;  // [nodes, heads, value_features]; the first if backward
  Operand extra;         // GAT's [entries, heads], optional; GATv2's [heads, key_features]
  Operand bias;          // [entries, heads], optional
  Operand seed, labels;  // for Dropout, both optional
  Operand receivers;     // [receivers, heads] of Receiver, if backward

  // Results, in the accumulator's type. Forward: [segments, heads, 2] for the anchor and the share,
  // and the weighted sum. Backward: the cotangent of the own keys, and where CotangentSums has one,
  // that of the own values or each receiver's part of the weight's.
  void *key_out, *value_out;
  void *extra_out, *bias_out;  // by receiver, optional: the cotangents of present entries

  AttentionShape attention_shape() const {
    ProductShape keys = shape;
    keys.features = key_features;
    return AttentionShape::of(keys, value_features, score, sweep);
  }
};

// Sums of values that are weighted by exp(logit - anchor()), where the shift is the greatest logit.
template <class V, int kCount>
struct SoftmaxSums {
  using N = Number<V>;
  V shift, total, sums[kCount];

  static SPARSERED_INLINE SoftmaxSums identity() { return {N::lowest(), V{}, {}}; }

  // Logits that are all -inf then weigh 0.
  SPARSERED_INLINE V anchor() const { return shift == N::lowest() ? V{} : shift; }

  // Makes room for logits up to `greatest`.
  SPARSERED_INLINE void raise(const V& greatest) {
    const V before = shift;
    shift = N::template extreme<true>(shift, greatest);
    const V ratio = N::exp(before - anchor());
    total *= ratio;
    SPARSERED_UNROLL
    for (V& sum : sums) sum *= ratio;
  }

  SPARSERED_INLINE void merge(SoftmaxSums later) {
    raise(later.shift);
    later.raise(shift);
    total += later.total;
    SPARSERED_UNROLL
    for (int i = 0; i < kCount; ++i) sums[i] += later.sums[i];
  }

  // What the sums are multiplied by, to finish. The total is 0 or else at least 1.
  SPARSERED_INLINE V share() const { return 1 / (total < 1 ? V{} + 1 : total); }
};

// With a weight, values are keys and need no cotangent of their own, but the weight does.
SPARSERED_INLINE constexpr bool has_value_cotangent(bool is_weighted, Sweep sweep) {
  return (sweep == Sweep::kBySender) != is_weighted;
}

// A backward sweep's sums for some features: `key_out` and `value_out` in the making.
template <class Functor, Sweep kSweep, class V, int kCount>
struct CotangentSums {
  static constexpr int kKeys = Functor::kIsScalar ? 1 : kCount;
  static constexpr bool kHasValues = has_value_cotangent(Functor::kIsWeighted, kSweep);
  V keys[kKeys], values[kHasValues ? kCount : 1];

  static SPARSERED_INLINE CotangentSums identity() { return {}; }

  SPARSERED_INLINE void merge(const CotangentSums& later) {
    SPARSERED_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if (i < kKeys) keys[i] += later.keys[i];
      if (kHasValues) values[i] += later.values[i];
    }
  }

  // Takes in feature `i` of an edge with this score's cotangent and this weight after dropout.
  SPARSERED_INLINE void add(int i, const V& cotangent, const ScoreInputs<V>& in, const V& weight,
                            const V& other_value) {
    const auto add_product = [](V& sum, const V& a, const V& b) __attribute__((always_inline)) {
      sum = Number<V>::multiply_add(a, b, sum);
    };
    const V gated = Functor::gate(cotangent, in);
    if (i < kKeys) add_product(keys[i], gated, Functor::by_key(in));
    if constexpr (kSweep == Sweep::kBySender) {
      add_product(kHasValues ? values[i] : keys[i], weight, other_value);
    } else if constexpr (Functor::kIsWeighted) {
      add_product(values[i], gated, Functor::by_weight(in));
    }
  }
};

template <class Functor, Sweep kSweep, class V, int kCount>
using AttentionState = std::conditional_t<kSweep == Sweep::kForward, SoftmaxSums<V, kCount>,
                                          CotangentSums<Functor, kSweep, V, kCount>>;

}  // namespace sparsered
