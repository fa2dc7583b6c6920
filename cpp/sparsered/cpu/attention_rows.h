// One batch element of attention's operands, which have the accumulator's type and whole vectors of
// features.
#pragma once

#include "sparsered/core/attention.h"
#include "sparsered/cpu/tile.h"
#include "sparsered/cpu/vector_numbers.h"

namespace sparsered::cpu {

// One head of one edge. Each index counts through all heads, as `node * heads + head`.
struct EdgeHead {
  int64_t own, other, entry;
};

template <class Acc, class Functor, int kLanes>
class AttentionRows {
  using Values = Vector<Acc, kLanes>;

 public:
  SPARSERED_INLINE AttentionRows(const AttentionArgs& args, int64_t batch)
      : keys_(args.key_features),
        values_(args.value_features),
        scale_(args.scale.as<Acc>()),
        negative_slope_(args.negative_slope.as<Acc>()),
        own_keys_(args.own_keys.of<Acc>(batch)),
        other_keys_(args.other_keys.of<Acc>(batch)),
        own_values_(args.own_values.of<Acc>(batch)),
        other_values_(args.other_values.of<Acc>(batch)),
        extra_(args.extra.of<Acc>(batch)),
        bias_(args.bias.of<Acc>(batch)) {}

  // Where keys are scalars.
  SPARSERED_INLINE ScoreInputs<Acc> scalar_inputs(const EdgeHead& edge) const {
    return {own_keys_[edge.own], other_keys_[edge.other], extra_ ? extra_[edge.entry] : 0,
            negative_slope_};
  }

  // Here and in `other_values`, a vector past the head's end rereads its first.
  SPARSERED_INLINE ScoreInputs<Values> inputs(const EdgeHead& edge, int64_t head,
                                              int64_t first) const {
    if constexpr (Functor::kIsScalar) {
      const auto [own, other, extra, slope] = scalar_inputs(edge);
      return {Values{} + own, Values{} + other, Values{} + extra, Values{} + slope};
    }
    return {load(own_keys_, edge.own, keys_, first), load(other_keys_, edge.other, keys_, first),
            Functor::kIsWeighted ? load(extra_, head, keys_, first) : Values{},
            Values{} + negative_slope_};
  }

  SPARSERED_INLINE Values other_values(const EdgeHead& edge, int64_t first) const {
    return load(other_values_, edge.other, values_, first);
  }

  SPARSERED_INLINE Acc logit(const EdgeHead& edge, int64_t head) const {
    Values sums{};
    for (int64_t first = 0; first < (Functor::kIsScalar ? 1 : keys_); first += kLanes) {
      sums = Functor::add_term(sums, inputs(edge, head, first));
    }
    const Acc score = Functor::kIsScalar ? sums[0] : sum_lanes<Acc, kLanes>(sums);
    return score * scale_ + (bias_ ? bias_[edge.entry] : 0);
  }

  // The dot product of the two nodes' values.
  SPARSERED_INLINE Acc product(const EdgeHead& edge) const {
    Values sums{};
    for (int64_t first = 0; first < values_; first += kLanes) {
      sums += load(own_values_, edge.own, values_, first) * other_values(edge, first);
    }
    return sum_lanes<Acc, kLanes>(sums);
  }

  // Prefetching never faults, so `other` may be that of an absent entry.
  SPARSERED_INLINE void prefetch(int64_t other, int heads) const {
    const auto ask = [=](const Acc* rows, int64_t features) __attribute__((always_inline)) {
      const uintptr_t start = reinterpret_cast<uintptr_t>(rows) + other * features * sizeof(Acc);
      for (uintptr_t at = 0; at < heads * features * sizeof(Acc); at += kCacheLineBytes) {
        __builtin_prefetch(reinterpret_cast<const void*>(start + at));
      }
    };
    ask(other_keys_, keys_), ask(other_values_, values_);
  }

 private:
  static SPARSERED_INLINE Values load(const Acc* rows, int64_t index, int64_t features,
                                      int64_t first) {
    return Simd<Acc, kLanes>::load(rows + index * features + (first < features ? first : 0));
  }

  int64_t keys_, values_;
  Acc scale_, negative_slope_;
  const Acc *own_keys_, *other_keys_, *own_values_, *other_values_, *extra_, *bias_;
};

}  // namespace sparsered::cpu
