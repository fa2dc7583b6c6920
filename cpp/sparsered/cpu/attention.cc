// Attention's sweeps, as folds.
//
// A task takes its tile a few heads at a time. It scores the entries, turns the scores into weights
// with vectors that run along them all, and then folds each piece of the features.
#include <stdexcept>

#include "sparsered/cpu/attention_rows.h"
#include "sparsered/cpu/backend.h"
#include "sparsered/cpu/fold_pieces.h"

namespace sparsered::cpu {
namespace {

// Some heads of one tile.
template <class Acc, class Functor, Sweep kSweep, int kLanes>
class WeighedTile {
  using Values = Vector<Acc, kLanes>;
  static constexpr bool kForward = kSweep == Sweep::kForward;
  static constexpr int kCapacity = 2 * kMaxTileItems + kTilePadding;

 public:
  using State = AttentionState<Functor, kSweep, Values, 1>;

  // As many as fit, from `first_head` on.
  SPARSERED_INLINE WeighedTile(const AttentionArgs& args, int64_t batch, int64_t first_head,
                               const StagedTile& tile, const int32_t* positions)
      : rows_(args, batch),
        receivers_(reinterpret_cast<const Receiver<Acc>*>(args.receivers.of<Acc>(batch))),
        tile_(tile),
        positions_(positions),
        last_row_(args.shape.segments - 1),
        all_heads_(args.shape.heads),
        first_head_(first_head),
        heads_(lesser<int64_t>(all_heads_ - first_head,
                               (kCapacity - kLanes) / greater(tile.entries, tile.segments + 1))) {
    const int size = tile.entries * heads_;
    std::fill_n(weights_, size + kLanes, 0);
    for (int local = 0; local <= tile.segments; ++local) score(local);
    for (int i = 0; i < size; i += kLanes) {
      Simd<Acc, kLanes>::store(weights_ + i,
                               Number<Values>::exp(Simd<Acc, kLanes>::load(weights_ + i)));
    }
    std::fill_n(keeps_, size, 1);
    for (int head = 0; args.seed.data && head < heads_; ++head) {
      const Dropout dropout(args.seed.of<uint32_t>(batch), args.labels.of<uint32_t>(batch),
                            args.shape, first_head + head);
      for (int i = 0; i < tile.entries; ++i) {
        keeps_[i * heads_ + head] =
            dropout.keeps(positions[i], args.threshold) * args.kept_weight.as<Acc>();
      }
    }
    for (int local = 0; !kForward && local <= tile.segments; ++local) pull(args, batch, local);
  }

  SPARSERED_INLINE int heads() const { return heads_; }

  // The state of some of a segment's entries, for one of these heads' features from `first` on.
  SPARSERED_INLINE State fold(int local, Span<int> entries, int head, int64_t first) const {
    State state = State::identity();
    if constexpr (kForward) state.shift = Values{} + shifts_[local * heads_ + head];
    for_each_edge(local, entries, {head, head + 1},
                  [&](int i, int, const EdgeHead& edge) __attribute__((always_inline)) {
                    const int at = i * heads_ + head;
                    const Values weight = Values{} + weights_[at] * keeps_[at],
                                 values = rows_.other_values(edge, first);
                    if constexpr (kForward) {
                      state.total += weights_[at];
                      state.sums[0] += weight * values;
                    } else {
                      state.add(0, Values{} + cotangents_[at],
                                rows_.inputs(edge, first_head_ + head, first), weight, values);
                    }
                  });
    return state;
  }

 private:
  // Slots past the last segment are absent, and read its row.
  template <class Body>
  SPARSERED_INLINE void for_each_edge(int local, Span<int> entries, Span<int> heads,
                                      const Body& body) const {
    const int64_t own = lesser(tile_.first_segment + local, last_row_) * all_heads_ + first_head_;
    for (int i = entries.begin; i < entries.end; ++i) {
      if (tile_.columns[i] < 0) continue;
      const int64_t other = tile_.columns[i] * all_heads_ + first_head_,
                    entry = positions_[i] * all_heads_ + first_head_;
      for (int head = heads.begin; head < heads.end; ++head)
        body(i, head, EdgeHead{own + head, other + head, entry + head});
    }
  }

  SPARSERED_INLINE Span<int> entries_of(int local) const {
    return {tile_.bounds[local], tile_.bounds[local + 1]};
  }

  SPARSERED_INLINE const Receiver<Acc>& receiver(const EdgeHead& edge) const {
    return receivers_[kSweep == Sweep::kBySender ? edge.other : edge.own];
  }

  // Leaves each entry's logit, less its receiver's anchor, as its weight.
  SPARSERED_INLINE void score(int local) {
    Acc* const shifts = shifts_ + local * heads_;
    if (kForward) std::fill_n(shifts, heads_, Number<Acc>::lowest());
    for_each_edge(
        local, entries_of(local), {0, heads_},
        [&](int i, int head, const EdgeHead& edge) __attribute__((always_inline)) {
          if (head == 0)
            rows_.prefetch(tile_.columns[i + kPrefetchDistance] * all_heads_ + first_head_, heads_);
          const Acc logit = rows_.logit(edge, first_head_ + head);
          if constexpr (kForward) {
            weights_[i * heads_ + head] = logit;
            shifts[head] = greater(shifts[head], logit);  // a NaN reaches the total without this
          } else {
            weights_[i * heads_ + head] = logit - receiver(edge).anchor;
            cotangents_[i * heads_ + head] = rows_.product(edge);
          }
        });
    for (int i = tile_.bounds[local]; kForward && i < tile_.bounds[local + 1]; ++i) {
      for (int head = 0; head < heads_; ++head)
        weights_[i * heads_ + head] -= anchor_for(shifts[head]);
    }
  }

  // Turns each entry's product into its logit's cotangent.
  SPARSERED_INLINE void pull(const AttentionArgs& args, int64_t batch, int local) {
    const int64_t first = batch * args.shape.entries * all_heads_;
    Acc *const biases = static_cast<Acc*>(args.bias_out), *const extras =
                                                              static_cast<Acc*>(args.extra_out);
    for_each_edge(local, entries_of(local), {0, heads_},
                  [&](int i, int head, const EdgeHead& edge) __attribute__((always_inline)) {
                    const int at = i * heads_ + head;
                    weights_[at] *= receiver(edge).share;
                    cotangents_[at] =
                        receiver(edge).logit_cotangent(weights_[at], cotangents_[at] * keeps_[at]);
                    if (biases) biases[first + edge.entry] = cotangents_[at];
                    if (Functor::kIsScalar && extras)
                      extras[first + edge.entry] =
                          Functor::gate(cotangents_[at], rows_.scalar_inputs(edge));
                  });
  }

  static SPARSERED_INLINE Acc anchor_for(Acc shift) {
    return SoftmaxSums<Acc, 1>{shift, 0, {}}.anchor();
  }

  const AttentionRows<Acc, Functor, kLanes> rows_;
  const Receiver<Acc>* receivers_;
  const StagedTile& tile_;
  const int32_t* positions_;
  int64_t last_row_, all_heads_, first_head_;
  int heads_;
  Acc weights_[kCapacity], keeps_[kCapacity];  // [entries, heads]
  union {
    Acc shifts_[kCapacity];      // forward: [segments, heads]
    Acc cotangents_[kCapacity];  // backward: [entries, heads]
  };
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
      const int64_t features = args.shape.features;
      for (int64_t first_head = 0; first_head < args.shape.heads;) {
        const Weighed weighed(args, batch, first_head, tile, positions);
        for (int local = 0; local <= tile.segments; ++local) {
          for (int head = 0; head < weighed.heads(); ++head) {
            for (int64_t first = 0; first < features; first += kLanes) {
              const auto fold_run = [&](int begin, int end) __attribute__((always_inline)) {
                return weighed.fold(local, {begin, end}, head, first);
              };
              const int64_t feature = (first_head + head) * features + first;
              emit(local, Piece{feature / kLanes, first_head + head, feature, kLanes},
                   fold_in_runs<kMaxRun>(tile.bounds[local], tile.bounds[local + 1], fold_run));
            }
          }
        }
        first_head += weighed.heads();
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
