// One head of attention's operands, which have the accumulator's type and whole vectors of
// features.
#pragma once

#include "sparsered/core/attention.h"
#include "sparsered/cpu/tile.h"
#include "sparsered/cpu/vector_numbers.h"

namespace sparsered::cpu {

template <class Acc, class Functor, int kLanes>
class AttentionHead {
  using Values = Vector<Acc, kLanes>;

 public:
  AttentionHead(const AttentionArgs& args, int64_t batch, int64_t head)
      : keys_(args.key_features),
        values_(args.value_features),
        heads_(args.shape.heads),
        scale_(args.scale.as<Acc>()),
        negative_slope_(args.negative_slope.as<Acc>()) {
    const auto start = [&](const Operand& operand, int64_t features) {
      return operand.data ? operand.of<Acc>(batch) + head * features : nullptr;
    };
    own_keys_ = start(args.own_keys, keys_), other_keys_ = start(args.other_keys, keys_);
    own_values_ = start(args.own_values, values_),
    other_values_ = start(args.other_values, values_);
    extra_ = start(args.extra, Functor::kIsWeighted ? keys_ : 1), bias_ = start(args.bias, 1);
    receivers_ = reinterpret_cast<const Receiver<Acc>*>(
        start(args.receivers, sizeof(Receiver<Acc>) / sizeof(Acc)));
  }

  struct Edge {
    int64_t row, column, position;
  };

  SPARSERED_INLINE const Receiver<Acc>& receiver(int64_t node) const {
    return receivers_[node * heads_];
  }

  // Here and in `other_values`, a vector past the head's end rereads its first.
  SPARSERED_INLINE ScoreInputs<Values> inputs(const Edge& edge, int64_t first) const {
    const auto read = [&](const Acc* rows, int64_t node) __attribute__((always_inline)) {
      if constexpr (Functor::kIsScalar) return rows[node * heads_] - Values{};
      return load(rows, node, keys_, first < keys_ ? first : 0);
    };
    return {read(own_keys_, edge.row), read(other_keys_, edge.column),
            Functor::kIsWeighted ? read(extra_, 0) : term(extra_, edge) - Values{},
            negative_slope_ - Values{}};
  }

  SPARSERED_INLINE Values other_values(const Edge& edge, int64_t first) const {
    return load(other_values_, edge.column, values_, first < values_ ? first : 0);
  }

  SPARSERED_INLINE Acc logit(const Edge& edge) const {
    Values sums{};
    for (int64_t first = 0; first < (Functor::kIsScalar ? 1 : keys_); first += kLanes)
      sums = Functor::add_term(sums, inputs(edge, first));
    return (Functor::kIsScalar ? sums[0] : sum_lanes<Acc, kLanes>(sums)) * scale_ +
           term(bias_, edge);
  }

  // The dot product of the two nodes' values.
  SPARSERED_INLINE Acc product(const Edge& edge) const {
    Values sums{};
    for (int64_t first = 0; first < values_; first += kLanes) {
      sums += load(own_values_, edge.row, values_, first) * other_values(edge, first);
    }
    return sum_lanes<Acc, kLanes>(sums);
  }

  SPARSERED_INLINE void prefetch(int32_t column) const {
    prefetch_row<kCacheLineBytes>(other_keys_, column, heads_ * keys_ * sizeof(Acc));
    prefetch_row<kCacheLineBytes>(other_values_, column, heads_ * values_ * sizeof(Acc));
  }

 private:
  SPARSERED_INLINE Values load(const Acc* rows, int64_t node, int64_t features,
                               int64_t first) const {
    return Simd<Acc, kLanes>::load(rows + node * heads_ * features + first);
  }

  SPARSERED_INLINE Acc term(const Acc* terms, const Edge& edge) const {
    return terms ? terms[edge.position * heads_] : 0;
  }

  int64_t keys_, values_, heads_;
  Acc scale_, negative_slope_;
  const Acc *own_keys_, *other_keys_, *own_values_, *other_values_, *extra_, *bias_;
  const Receiver<Acc>* receivers_;
};

}  // namespace sparsered::cpu
