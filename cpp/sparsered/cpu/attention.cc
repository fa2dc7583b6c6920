// Attention's sweeps, as folds.
//
// A task takes its tile a head at a time. It scores the entries, turns the scores into weights with
// vectors that run along the entries, and then folds each piece of the features.
#include <stdexcept>

#include "sparsered/cpu/attention_head.h"
#include "sparsered/cpu/backend.h"
#include "sparsered/cpu/fold_pieces.h"

namespace sparsered::cpu {
namespace {

// One head of one tile.
template <class Acc, class Functor, Sweep kSweep, int kLanes>
class WeighedTile {
  using Values = Vector<Acc, kLanes>;
  using Head = AttentionHead<Acc, Functor, kLanes>;
  static constexpr bool kForward = kSweep == Sweep::kForward;

 public:
  using State = AttentionState<Functor, kSweep, Values, 1>;

  SPARSERED_INLINE WeighedTile(const AttentionArgs& args, int64_t batch, int64_t head,
                               const StagedTile& tile, const int32_t* positions)
      : head_(args, batch, head),
        tile_(tile),
        positions_(positions),
        last_row_(args.shape.segments - 1) {
    std::fill_n(weights_, tile.entries + kLanes, 0);
    for (int local = 0; local <= tile.segments; ++local) score(local);
    for (int i = 0; i < tile.entries; i += kLanes) {
      Simd<Acc, kLanes>::store(weights_ + i,
                               Number<Values>::exp(Simd<Acc, kLanes>::load(weights_ + i)));
    }
    std::fill_n(keeps_, tile.entries, 1);
    if (args.seed.data) {
      const Dropout dropout(args.seed.of<uint32_t>(batch), head);
      for (int i = 0; i < tile.entries; ++i)
        keeps_[i] = dropout.keeps(positions[i], args.threshold) * args.kept_weight.as<Acc>();
    }
    for (int local = 0; !kForward && local <= tile.segments; ++local)
      pull(args, batch, head, local);
  }

  // The state of some of a segment's entries, for the vector of features from `first`.
  SPARSERED_INLINE State fold(int local, Span<int> span, int64_t first) const {
    State state = State::identity();
    if constexpr (kForward) state.shift = shifts_[local] - Values{};
    for_each_edge(local, span, [&](int i, const auto& edge) __attribute__((always_inline)) {
      const Values weight = weights_[i] * keeps_[i] - Values{},
                   values = head_.other_values(edge, first);
      if constexpr (kForward) {
        state.total += weights_[i];
        state.sums[0] += weight * values;
      } else {
        state.add(0, cotangents_[i] - Values{}, head_.inputs(edge, first), weight, values);
      }
    });
    return state;
  }

 private:
  // Slots past the last segment are absent, and read its row.
  template <class Body>
  SPARSERED_INLINE void for_each_edge(int local, Span<int> span, const Body& body) const {
    const int64_t row = lesser(tile_.first_segment + local, last_row_);
    for (int i = span.begin; i < span.end; ++i) {
      if (tile_.columns[i] >= 0) body(i, typename Head::Edge{row, tile_.columns[i], positions_[i]});
    }
  }

  SPARSERED_INLINE Span<int> span_of(int local) const {
    return {tile_.bounds[local], tile_.bounds[local + 1]};
  }

  SPARSERED_INLINE const Receiver<Acc>& receiver(const typename Head::Edge& edge) const {
    return head_.receiver(kSweep == Sweep::kBySender ? edge.column : edge.row);
  }

  // Leaves each entry's logit, less its receiver's anchor, as its weight.
  SPARSERED_INLINE void score(int local) {
    auto greatest = SoftmaxSums<Acc, 1>::identity();
    for_each_edge(
        local, span_of(local), [&](int i, const auto& edge) __attribute__((always_inline)) {
          head_.prefetch(tile_.columns[i + 2 * kPrefetchDistance]);
          weights_[i] = head_.logit(edge);
          if constexpr (kForward) {
            greatest.shift = Number<Acc>::template extreme<true>(greatest.shift, weights_[i]);
          } else {
            weights_[i] -= receiver(edge).anchor;
            cotangents_[i] = head_.product(edge);
          }
        });
    shifts_[local] = greatest.shift;
    for (int i = tile_.bounds[local]; kForward && i < tile_.bounds[local + 1]; ++i)
      weights_[i] -= greatest.anchor();
  }

  // Turns each entry's product into its logit's cotangent.
  SPARSERED_INLINE void pull(const AttentionArgs& args, int64_t batch, int64_t head, int local) {
    for_each_edge(
        local, span_of(local), [&](int i, const auto& edge) __attribute__((always_inline)) {
          weights_[i] *= receiver(edge).share;
          cotangents_[i] = receiver(edge).logit_cotangent(weights_[i], cotangents_[i] * keeps_[i]);
          const int64_t index =
              (batch * args.shape.entries + edge.position) * args.shape.heads + head;
          if (args.bias_out) static_cast<Acc*>(args.bias_out)[index] = cotangents_[i];
          if (args.extra_out)
            static_cast<Acc*>(args.extra_out)[index] =
                Functor::gate(cotangents_[i] - Values{}, head_.inputs(edge, 0))[0];
        });
  }

  const Head head_;
  const StagedTile& tile_;
  const int32_t* positions_;
  int64_t last_row_;
  using Column = Acc[kMaxTileItems + kTilePadding];
  Column weights_, keeps_, cotangents_;  // by entry
  Column shifts_;                        // by segment
};

template <class Acc, class Functor, Sweep kSweep>
struct Attend {
  template <int kLanes>
  struct Job {
    using Weighed = WeighedTile<Acc, Functor, kSweep, kLanes>;
    using State = typename Weighed::State;
    static constexpr bool kFoldsTiles = true;
    const AttentionArgs& args;
    int64_t batch;

    Job(const AttentionArgs& args, int64_t batch) : args(args), batch(batch) {}

    template <class Emit>
    SPARSERED_INLINE void fold_tile(const StagedTile& tile, const int32_t* positions,
                                    const Emit& emit) const {
      for (int64_t head = 0, number = 0; head < args.shape.heads; ++head) {
        const Weighed weighed(args, batch, head, tile, positions);
        for (int64_t first = 0; first < args.shape.features; first += kLanes) {
          const Piece piece{number++, head, head * args.shape.features + first, kLanes};
          for (int local = 0; local <= tile.segments; ++local) {
            const auto fold_run = [&](int begin, int end) __attribute__((always_inline)) {
              return weighed.fold(local, {begin, end}, first);
            };
            emit(local, piece,
                 fold_in_runs<kMaxRun>(tile.bounds[local], tile.bounds[local + 1], fold_run));
          }
        }
      }
    }

    SPARSERED_INLINE void write(int64_t segment, const Piece& piece, const State& state) const {
      const int64_t head = (batch * args.shape.segments + segment) * args.shape.heads + piece.head;
      const int64_t first = piece.feature - piece.head * args.shape.features;
      const auto store = [&](void* array, int64_t features,
                             const auto& values) __attribute__((always_inline)) {
        if (first < features)
          std::memcpy(static_cast<Acc*>(array) + head * features + first, &values, sizeof values);
      };
      if constexpr (kSweep == Sweep::kForward) {
        store(args.key_out, 2, std::array{state.anchor()[0], state.share()[0]});
        store(args.value_out, args.value_features, state.sums[0] * state.share());
      } else {
        const auto keys = state.keys[0] * args.scale.as<Acc>();
        Functor::kIsScalar ? store(args.key_out, 1, Acc{keys[0]})
                           : store(args.key_out, args.key_features, keys);
        if (State::kHasValues) store(args.value_out, args.value_features, state.values[0]);
      }
    }
  };

  using Fold = PieceFold<Acc, Job, AttentionArgs>;
};

// Calls `body.operator()<Fold>(vector_bytes)`, with vectors that divide both keys and values.
template <class Body>
auto visit_fold(const AttentionShape& shape, const Body& body) {
  if (is_half(shape.dtype))
    throw std::invalid_argument("jax_sparsered: widen attention's operands for the CPU");
  const int64_t bytes = shape.common_features * storage_bytes(shape.dtype);
  return visit_dtype(shape.dtype, [&]<class T>() {
    return visit_attention(shape, [&]<class Functor, Sweep kSweep>() {
      return body.template operator()<typename Attend<Accumulator<T>, Functor, kSweep>::Fold>(
          bytes & -bytes);
    });
  });
}

}  // namespace

int64_t Backend::attention_scratch_bytes(const AttentionShape& shape) {
  return visit_fold(shape,
                    [&]<class Fold>(int64_t bytes) { return Fold::scratch_bytes(shape, bytes); });
}

void Backend::run(const AttentionArgs& args, void* scratch) const {
  visit_fold(args.attention_shape(),
             [&]<class Fold>(int64_t bytes) { Fold::run(workers, args, scratch, bytes); });
}

}  // namespace sparsered::cpu
