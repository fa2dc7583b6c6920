// What one lane does in a sweep of attention.
//
// A lane holds one pack of one head's keys and values. The head's lanes add up its dot products by
// shuffles, and then each works out the edge's weight for itself. In these kernels a "feature" of
// the fold is a lane, so `shape.features` is the lanes that a head has: a power of two, or for a
// *wide* head a multiple of a warp, each of which computes the whole dot products.
#pragma once

#include "sparsered/core/attention.h"
#include "sparsered/cuda/stretches.cuh"

namespace sparsered::cuda {

// Where a lane's packs lie within a node's rows. A lane past a head's end rereads its first pack,
// and one past the last head rereads that.
template <class T>
struct LanePlace {
  static constexpr int kPack = kAttentionGrainBytes / sizeof(T);
  uint32_t head, feature, key, value;
  bool has_key, has_value;

  __device__ LanePlace(const AttentionArgs& args, uint32_t lane)
      : head(lesser<uint32_t>(lane / static_cast<uint32_t>(args.shape.features),
                              args.shape.heads - 1)),
        feature(lane % static_cast<uint32_t>(args.shape.features) * kPack),
        has_key(feature < args.key_features),
        has_value(feature < args.value_features) {
    key = head * args.key_features + (has_key ? feature : 0);
    value = head * args.value_features + (has_value ? feature : 0);
  }
};

// One batch element's operands.
template <class T>
struct AttentionOperands {
  const T *own_keys, *other_keys, *own_values, *other_values, *extra, *bias;
  const Receiver<Accumulator<T>>* receivers;
  const uint32_t *seed, *labels;
  int64_t first_entry;  // of the per-entry results

  static __device__ AttentionOperands of(const AttentionArgs& args, int64_t batch) {
    return {
        args.own_keys.of<T>(batch),
        args.other_keys.of<T>(batch),
        args.own_values.of<T>(batch),
        args.other_values.of<T>(batch),
        args.extra.of<T>(batch),
        args.bias.of<T>(batch),
        reinterpret_cast<const Receiver<Accumulator<T>>*>(args.receivers.of<Accumulator<T>>(batch)),
        args.seed.of<uint32_t>(batch),
        args.labels.of<uint32_t>(batch),
        batch * args.shape.entries};
  }
};

// Each form does what those before it do. *Terms* are a bias, edge scores and dropout.
enum class AttentionForm { kPlain, kWithTerms, kWide };

template <class T, class Functor, Sweep kSweep, AttentionForm kForm>
class AttentionLane {
  static constexpr bool kHasTerms = kForm != AttentionForm::kPlain,
                        kIsWide = kForm == AttentionForm::kWide;
  using Acc = Accumulator<T>;
  static constexpr int kRun = kRowsInFlight;
  static constexpr int kPack = LanePlace<T>::kPack, kKeyPack = Functor::kIsScalar ? 1 : kPack;
  static constexpr bool kForward = kSweep == Sweep::kForward,
                        kBySender = kSweep == Sweep::kBySender;
  using Entries = Run<StagedEntry, kRun>;
  using Keys = Pack<T, kKeyPack>;
  using Values = Pack<T, kPack>;

 public:
  using State = AttentionState<Functor, kSweep, Acc, kPack>;

  __device__ __forceinline__ AttentionLane(const AttentionArgs& args,
                                           const AttentionOperands<T>& operands, uint32_t lane)
      : args_(args),
        operands_(operands),
        place_(args, lane),
        other_keys_(operands.other_keys + place_.key),
        other_values_(operands.other_values + place_.value) {
    if constexpr (Functor::kIsWeighted) weight_ = Values::load(operands.extra + place_.key);
  }

  __device__ __forceinline__ void open(uint32_t row) {
    row_ = row;
    own_keys_ = Keys::load(row_at(operands_.own_keys + place_.key, row, args_.key_row_bytes));
    if constexpr (kBySender && Functor::kIsWeighted) {
      own_values_ = own_keys_;
    } else if constexpr (!kForward) {
      own_values_ =
          Values::load(row_at(operands_.own_values + place_.value, row, args_.value_row_bytes));
    }
    if constexpr (kSweep == Sweep::kByReceiver) receiver_ = receiver_at(row);
  }

  __device__ __forceinline__ void merge(const Entries& entries, State& state) const {
    Dots dots{};
    if constexpr (kIsWide) add_whole_head(entries, dots);
    Edges edges = gather(entries);
    load_terms(entries, operands_.bias, edges.biases);
    if constexpr (!kIsWide) add_own_pack(edges, dots);
    if constexpr (Functor::kIsScalar) {
      load_terms(entries, operands_.extra, edges.scores);
      each([&](int k) { dots.scores[k] = Functor::add_term(Acc{}, inputs(edges, k, 0)); });
    }
    if constexpr (!(kForward && Functor::kIsScalar)) add_across_head(dots);

    Acc logits[kRun], keeps[kRun];
    each([&](int k) {
      logits[k] = fma(dots.scores[k], args_.scale.as<Acc>(), edges.biases[k][0]);
      keeps[k] = 1;
    });
    if (kHasTerms && args_.seed.data) {
      const Dropout dropout(operands_.seed, operands_.labels, args_.shape, place_.head);
      each([&](int k) {
        keeps[k] = dropout.keeps(entries.at[k].position, args_.threshold)
                       ? args_.kept_weight.as<Acc>()
                       : 0;
      });
    }
    if constexpr (kForward) {
      add_values(entries, edges, logits, keeps, state);
    } else {
      add_cotangents(entries, edges, logits, keeps, dots.products, state);
    }
  }

 private:
  // An absent entry's are those of row 0.
  struct Edges {
    Keys keys[kRun];
    Values values[kRun];
    Receiver<Acc> receivers[kRun];
    Pack<T, 1> biases[kRun], scores[kRun];
  };
  struct Dots {
    Acc scores[kRun], products[kRun];  // of the keys, and of the values
  };

  template <class Step>
  static __device__ __forceinline__ void each(const Step& step) {
#pragma unroll
    for (int k = 0; k < kRun; ++k) step(k);
  }

  __device__ __forceinline__ uint32_t heads() const { return args_.shape.heads; }

  __device__ __forceinline__ Receiver<Acc> receiver_at(uint32_t row) const {
    using Whole = Run<uint4, sizeof(Receiver<Acc>) / sizeof(uint4)>;
    const auto* from = reinterpret_cast<const uint4*>(
        row_at(operands_.receivers + place_.head, row, heads() * sizeof(Whole)));
    Whole whole;
    for (uint4& word : whole.at) word = __ldg(from++);
    Receiver<Acc> receiver;
    memcpy(&receiver, &whole, sizeof whole);
    return receiver;
  }

  __device__ __forceinline__ Edges gather(const Entries& entries) const {
    Edges edges;
    each([&](int k) {
      const int32_t column = greater(entries.at[k].column, 0);
      if constexpr (kBySender) edges.receivers[k] = receiver_at(column);
      if constexpr (!(kBySender && Functor::kIsScalar))
        edges.keys[k] = Keys::load(row_at(other_keys_, column, args_.key_row_bytes));
      if constexpr (!kBySender && Functor::kIsWeighted) {
        edges.values[k] = edges.keys[k];
      } else {
        edges.values[k] = Values::load(row_at(other_values_, column, args_.value_row_bytes));
      }
    });
    if constexpr (kForward && Functor::kIsScalar) {
      // The compiler would put off loading the values until the keys have come, and so wait twice.
      // This makes the keys depend on them, through a zero that it cannot know.
      uint32_t zero = args_.key_features - 1;
      each([&](int k) { zero &= edges.values[k].word.x; });
      each([&](int k) {
        edges.keys[k] = move_words(edges.keys[k], [&](uint32_t word) { return word | zero; });
      });
    }
    return edges;
  }

  __device__ __forceinline__ void load_terms(const Entries& entries, const T* array,
                                             Pack<T, 1> (&terms)[kRun]) const {
    each([&](int k) {
      terms[k] = Pack<T, 1>::of([](int) { return -Acc{}; });
    });  // which compilers never add
    if (!kHasTerms || !array) return;
    each([&](int k) {
      const auto [column, position] = entries.at[k];
      if (column >= 0)
        terms[k] = Pack<T, 1>::load(row_at(array + place_.head, position, heads() * sizeof(T)));
    });
  }

  __device__ __forceinline__ ScoreInputs<Acc> inputs(const Edges& edges, int k, int i) const {
    const Acc other =
        kBySender && Functor::kIsScalar ? edges.receivers[k].score : edges.keys[k][i % kKeyPack];
    const Acc extra = Functor::kIsScalar     ? edges.scores[k][0]
                      : Functor::kIsWeighted ? weight_[i]
                                             : 0;
    return {own_keys_[i % kKeyPack], other, extra, args_.negative_slope.as<Acc>()};
  }

  __device__ __forceinline__ void add_own_pack(const Edges& edges, Dots& dots) const {
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      if (!Functor::kIsScalar && place_.has_key)
        each([&](int k) {
          dots.scores[k] = Functor::add_term(dots.scores[k], inputs(edges, k, i));
        });
      if (!kForward && place_.has_value)
        each([&](int k) {
          dots.products[k] = fma(own_values_[i], edges.values[k][i], dots.products[k]);
        });
    }
  }

  __device__ __forceinline__ void add_whole_head(const Entries& entries, Dots& dots) const {
    const uint32_t lanes = args_.shape.features;
#pragma unroll 1
    for (uint32_t lane = threadIdx.x % kWarpSize; lane < lanes; lane += kWarpSize) {
      AttentionLane other(args_, operands_, place_.head * lanes + lane);
      other.open(row_);
      other.add_own_pack(other.gather(entries), dots);
    }
  }

  __device__ __forceinline__ void add_across_head(Dots& dots) const {
#pragma unroll 1
    for (int distance = lesser<int>(args_.shape.features, kWarpSize) / 2; distance > 0;
         distance /= 2) {
      each([&](int k) {
        if (!Functor::kIsScalar)
          dots.scores[k] += __shfl_xor_sync(kWholeWarp, dots.scores[k], distance);
        if (!kForward) dots.products[k] += __shfl_xor_sync(kWholeWarp, dots.products[k], distance);
      });
    }
  }

  __device__ __forceinline__ void add_values(const Entries& entries, const Edges& edges,
                                             Acc (&logits)[kRun], const Acc (&keeps)[kRun],
                                             State& state) const {
    Max<Acc> greatest = {state.shift};
    each([&](int k) {
      if (entries.at[k].column < 0) logits[k] = Number<Acc>::lowest();
      greatest.merge({logits[k]});
    });
    state.raise(greatest.finish());
    each([&](int k) {
      const Acc weight = Number<Acc>::exp(logits[k] - state.anchor());
      state.total += weight;
      if (entries.at[k].column < 0) return;
#pragma unroll
      for (int i = 0; i < kPack; ++i)
        state.sums[i] = fma(weight * keeps[k], edges.values[k][i], state.sums[i]);
    });
  }

  __device__ __forceinline__ void add_cotangents(const Entries& entries, const Edges& edges,
                                                 const Acc (&logits)[kRun],
                                                 const Acc (&keeps)[kRun],
                                                 const Acc (&products)[kRun], State& state) const {
    Acc cotangents[kRun];
    each([&](int k) {
      const Receiver<Acc>& receiver = kBySender ? edges.receivers[k] : receiver_;
      const Acc weight = Number<Acc>::exp(logits[k] - receiver.anchor) * receiver.share;
      cotangents[k] = receiver.logit_cotangent(weight, products[k] * keeps[k]);
      if (entries.at[k].column < 0) return;
#pragma unroll
      for (int i = 0; i < kPack; ++i)
        state.add(i, cotangents[k], inputs(edges, k, i), weight * keeps[k], edges.values[k][i]);
    });
    if (!kHasTerms || kBySender || !(args_.bias_out || args_.extra_out) || place_.feature > 0)
      return;
    each([&](int k) {
      if (entries.at[k].column < 0) return;
      const int64_t index =
          (operands_.first_entry + entries.at[k].position) * heads() + place_.head;
      if (args_.bias_out) static_cast<Acc*>(args_.bias_out)[index] = cotangents[k];
      if (Functor::kIsScalar && args_.extra_out) {
        static_cast<Acc*>(args_.extra_out)[index] =
            Functor::gate(cotangents[k], inputs(edges, k, 0));
      }
    });
  }

  const AttentionArgs& args_;
  const AttentionOperands<T>& operands_;
  LanePlace<T> place_;
  const T *other_keys_, *other_values_;
  uint32_t row_ = 0;
  Keys own_keys_;
  Values own_values_, weight_;
  Receiver<Acc> receiver_;
};

}  // namespace sparsered::cuda
