// Attention's sweeps, as folds.
//
// A task takes its tile a head at a time. It scores the entries, turns the scores into weights with
// vectors that run along the entries, and then folds each piece of the features.
#include "sparsered/cpu/backend.h"
#include "sparsered/cpu/fold_pieces.h"

namespace sparsered::cpu {
namespace {

template <class Acc, class Functor, Sweep kSweep, int kLanes>
class AttentionJob {
  using Values = Vector<Acc, kLanes>;
  using Table = Rows<Acc, kLanes>;
  static constexpr bool kForward = kSweep == Sweep::kForward,
                        kBySender = kSweep == Sweep::kBySender;

 public:
  using State = AttentionState<Functor, kSweep, Values, 1>;
  static constexpr bool kFoldsTiles = true;

  AttentionJob(const AttentionArgs& args, int64_t batch)
      : args_(args),
        batch_(batch),
        own_keys_(table(args.own_keys, args.shape.segments, args.key_features)),
        other_keys_(table(args.other_keys, args.shape.columns, args.key_features)),
        own_values_(table(args.own_values, args.shape.segments, args.value_features)),
        other_values_(table(args.other_values, args.shape.columns, args.value_features)),
        weight_(table(args.extra, 1, args.key_features)) {}

  template <class Emit>
  SPARSERED_INLINE void fold_tile(const StagedTile& tile, const int32_t* positions,
                                  const Emit& emit) const {
    Numbers numbers;
    Pieces(args_.shape, kLanes).for_each([&](const Piece& piece) __attribute__((always_inline)) {
      if (first_of(piece) == 0) weigh_entries(tile, positions, piece.head, numbers);
      for (int local = 0; local <= tile.segments; ++local) {
        const auto fold_run = [&](int first, int stop) __attribute__((always_inline)) {
          return fold_entries(tile, local, {first, stop}, piece, numbers);
        };
        emit(local, piece,
             fold_in_runs<kMaxRun>(tile.bounds[local], tile.bounds[local + 1], fold_run));
      }
    });
  }

  SPARSERED_INLINE void write(int64_t segment, const Piece& piece, const State& state) const {
    const int64_t head = (batch_ * args_.shape.segments + segment) * args_.shape.heads + piece.head;
    const auto store = [&](void* array, int64_t features,
                           const Values& values) __attribute__((always_inline)) {
      const int64_t size = lesser<int64_t>(features - first_of(piece), kLanes);
      if (size > 0)
        store_piece<Acc, kLanes>(array, head * features + first_of(piece), size, values);
    };
    if constexpr (kForward) {
      Acc* const saved = static_cast<Acc*>(args_.key_out) + 2 * head;
      saved[0] = state.anchor()[0], saved[1] = state.share()[0];
      store(args_.value_out, args_.value_features, state.sums[0] * state.share());
    } else {
      store(args_.key_out, args_.key_features, state.keys[0] * args_.scale.as<Acc>());
      if (State::kHasValues) store(args_.value_out, args_.value_features, state.values[0]);
    }
  }

 private:
  // One head's, by entry. The last two are for a backward sweep, and the shifts are by segment.
  struct Numbers {
    using Column = Acc[kMaxTileItems + kTilePadding];
    Column weights, keeps, shifts, extras, cotangents;
  };

  Table table(const Operand& operand, int64_t rows, int64_t features) const {
    return {operand, batch_, rows, args_.shape.heads * features, args_.shape.dtype};
  }

  SPARSERED_INLINE int64_t first_of(const Piece& piece) const {
    return piece.feature - piece.head * args_.shape.features;
  }

  // Slots past the last segment are absent, and read its row.
  SPARSERED_INLINE int64_t row_of(const Tile& tile, int local) const {
    return lesser(tile.first_segment + local, args_.shape.segments - 1);
  }

  SPARSERED_INLINE Acc term_of(const Operand& operand, int32_t position, int64_t head) const {
    if (!operand.data) return 0;
    return Rows<Acc, 1>(operand, batch_, args_.shape.entries, args_.shape.heads, args_.shape.dtype)
        .load(position, head);
  }

  SPARSERED_INLINE const Receiver<Acc>& receiver(int64_t row, int64_t column, int64_t head) const {
    const auto* all = reinterpret_cast<const Receiver<Acc>*>(args_.receivers.of<Acc>(batch_));
    return all[(kBySender ? column : row) * args_.shape.heads + head];
  }

  // A piece past the keys' end rereads their first.
  SPARSERED_INLINE ScoreInputs<Values> inputs(int64_t row, int32_t column, int64_t head,
                                              int64_t first, Acc extra) const {
    const int64_t key = head * args_.key_features + (first < args_.key_features ? first : 0);
    return {own_keys_.load(row, key), other_keys_.load(column, key),
            Functor::kIsWeighted ? weight_.load(0, key) : extra - Values{},
            args_.negative_slope.as<Acc>() - Values{}};
  }

  // Adds up the lanes of `add(sums, first)` over a head's pieces.
  template <class Add>
  static SPARSERED_INLINE Acc dot(int64_t features, const Add& add) {
    Values sums{};
    int64_t first = 0;
    for (; first + kLanes <= features; first += kLanes) sums = add(sums, first);
    if (first < features) {
      sums = lane_numbers<Acc, kLanes>() < static_cast<Acc>(features - first) ? add(sums, first)
                                                                              : sums;
    }
    return sum_lanes<Acc, kLanes>(sums);
  }

  SPARSERED_INLINE Acc logit(int64_t row, int32_t column, int32_t position, int64_t head,
                             Acc extra) const {
    const auto add = [&](const Values& sums, int64_t first) __attribute__((always_inline)) {
      return Functor::add_term(sums, inputs(row, column, head, first, extra));
    };
    const Acc score = Functor::kIsScalar ? add(Values{}, 0)[0] : dot(args_.key_features, add);
    return score * args_.scale.as<Acc>() + term_of(args_.bias, position, head);
  }

  SPARSERED_INLINE Acc product(int64_t row, int32_t column, int64_t head) const {
    return dot(args_.value_features,
               [&](const Values& sums, int64_t first) __attribute__((always_inline)) {
                 const int64_t value = head * args_.value_features + first;
                 return sums + own_values_.load(row, value) * other_values_.load(column, value);
               });
  }

  SPARSERED_INLINE void prefetch(int32_t column, int64_t head) const {
    for (int64_t first = 0; first < lesser<int64_t>(args_.shape.features, 128); first += kLanes) {
      if (first < args_.key_features)
        other_keys_.prefetch(column, head * args_.key_features + first);
      other_values_.prefetch(column, head * args_.value_features + first);
    }
  }

  // Leaves each entry's logit, less its receiver's anchor, in `weights`.
  SPARSERED_INLINE void score_segment(const StagedTile& tile, int local, const int32_t* positions,
                                      int64_t head, Numbers& numbers) const {
    const int64_t row = row_of(tile, local);
    auto greatest = SoftmaxSums<Acc, 1>::identity();
    for (int i = tile.bounds[local]; i < tile.bounds[local + 1]; ++i) {
      prefetch(tile.columns[i + kPrefetchDistance], head);
      const int32_t column = tile.columns[i];
      if (column < 0) continue;
      numbers.extras[i] = Functor::kIsScalar ? term_of(args_.extra, positions[i], head) : 0;
      numbers.weights[i] = logit(row, column, positions[i], head, numbers.extras[i]);
      greatest.shift = Number<Acc>::template extreme<true>(greatest.shift, numbers.weights[i]);
      if constexpr (!kForward) {
        numbers.weights[i] -= receiver(row, column, head).anchor;
        numbers.cotangents[i] = product(row, column, head);
      }
    }
    numbers.shifts[local] = greatest.shift;
    for (int i = tile.bounds[local]; kForward && i < tile.bounds[local + 1]; ++i)
      numbers.weights[i] -= greatest.anchor();
  }

  SPARSERED_INLINE void pull_segment(const StagedTile& tile, int local, const int32_t* positions,
                                     int64_t head, Numbers& numbers) const {
    const int64_t row = row_of(tile, local);
    for (int i = tile.bounds[local]; i < tile.bounds[local + 1]; ++i) {
      if (tile.columns[i] < 0) continue;
      const Receiver<Acc>& own = receiver(row, tile.columns[i], head);
      numbers.weights[i] *= own.share;
      const Acc cotangent = numbers.cotangents[i] =
          own.logit_cotangent(numbers.weights[i], numbers.cotangents[i] * numbers.keeps[i]);
      const int64_t index =
          (batch_ * args_.shape.entries + positions[i]) * args_.shape.heads + head;
      if (args_.bias_out) static_cast<Acc*>(args_.bias_out)[index] = cotangent;
      if (args_.extra_out) {
        static_cast<Acc*>(args_.extra_out)[index] =
            cotangent *
            Functor::by_key(inputs(row, tile.columns[i], head, 0, numbers.extras[i]))[0];
      }
    }
  }

  SPARSERED_INLINE void weigh_entries(const StagedTile& tile, const int32_t* positions,
                                      int64_t head, Numbers& numbers) const {
    std::fill_n(numbers.weights, tile.entries + kLanes, 0);
    for (int local = 0; local <= tile.segments; ++local)
      score_segment(tile, local, positions, head, numbers);
    for (int i = 0; i < tile.entries; i += kLanes) {
      Simd<Acc, kLanes>::store(numbers.weights + i,
                               Number<Values>::exp(Simd<Acc, kLanes>::load(numbers.weights + i)));
    }
    std::fill_n(numbers.keeps, tile.entries, 1);
    if (args_.seed.data) {
      const Dropout dropout(args_.seed.of<uint32_t>(batch_), head);
      for (int i = 0; i < tile.entries; ++i) {
        numbers.keeps[i] =
            dropout.keeps(positions[i], args_.threshold) * args_.kept_weight.as<Acc>();
      }
    }
    for (int local = 0; !kForward && local <= tile.segments; ++local)
      pull_segment(tile, local, positions, head, numbers);
  }

  SPARSERED_INLINE State fold_entries(const StagedTile& tile, int local, Span<int> span,
                                      const Piece& piece, const Numbers& numbers) const {
    const int64_t row = row_of(tile, local), first = first_of(piece);
    const int64_t value =
        piece.head * args_.value_features + (first < args_.value_features ? first : 0);
    State state = State::identity();
    if constexpr (kForward) state.shift = numbers.shifts[local] - Values{};
    for (int i = span.begin; i < span.end; ++i) {
      const int32_t column = tile.columns[i];
      if (column < 0) continue;
      const Values weight = numbers.weights[i] * numbers.keeps[i] - Values{};
      if constexpr (kForward) {
        state.total += numbers.weights[i];
        state.sums[0] += weight * other_values_.load(column, value);
      } else {
        state.add(0, numbers.cotangents[i] - Values{},
                  inputs(row, column, piece.head, first, numbers.extras[i]), weight,
                  other_values_.load(column, value));
      }
    }
    return state;
  }

  const AttentionArgs& args_;
  int64_t batch_;
  Table own_keys_, other_keys_, own_values_, other_values_, weight_;
};

template <class Acc, class Functor, Sweep kSweep>
struct Attend {
  template <int kLanes>
  using Job = AttentionJob<Acc, Functor, kSweep, kLanes>;
  using Fold = PieceFold<Acc, Job, AttentionArgs>;
};

// Calls `body.operator()<Fold>()`.
template <class Body>
auto visit_fold(const AttentionShape& shape, const Body& body) {
  return visit_dtype(shape.dtype, [&]<class T>() {
    return visit_attention(shape, [&]<class Functor, Sweep kSweep>() {
      return body.template operator()<typename Attend<Accumulator<T>, Functor, kSweep>::Fold>();
    });
  });
}

}  // namespace

int64_t Backend::attention_scratch_bytes(const AttentionShape& shape) {
  return visit_fold(shape, [&]<class Fold>() { return Fold::scratch_bytes(shape); });
}

void Backend::run(const AttentionArgs& args, void* scratch) const {
  visit_fold(args.attention_shape(), [&]<class Fold>() { Fold::run(workers, args, scratch); });
}

}  // namespace sparsered::cpu
