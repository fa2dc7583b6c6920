// Attention's sweeps, as folds.
#include "sparsered/cuda/attention_lane.cuh"
#include "sparsered/cuda/backend.h"
#include "sparsered/cuda/fold.cuh"

namespace sparsered::cuda {
namespace {

template <class T, class Functor, Sweep kSweep, AttentionForm kForm>
class AttendedRows {
 public:
  using Args = AttentionArgs;
  using Layout = Stretches;
  static constexpr int kWidth = 1;

  static constexpr int blocks_per_sm(size_t) {
    return attention_blocks_per_sm<T, Functor>(kSweep, kForm == AttentionForm::kPlain,
                                               kForm == AttentionForm::kWide);
  }

  AttendedRows() = default;
  __device__ AttendedRows(const Args& args, int64_t batch)
      : operands_(AttentionOperands<T>::of(args, batch)) {}

  __device__ __forceinline__ auto from(const Args& args, uint32_t lane) const {
    return AttentionLane<T, Functor, kSweep, kForm>(args, operands_, lane);
  }

  __device__ __forceinline__ int32_t read(const Args&, int64_t position, bool) const {
    return position;
  }

  static __device__ __forceinline__ StagedEntry stage(const Args&, int32_t column,
                                                      int32_t position) {
    return {column, position};
  }

 private:
  AttentionOperands<T> operands_;
};

template <class T, class Functor, Sweep kSweep>
class AttentionWriter {
  using Acc = Accumulator<T>;
  static constexpr int kPack = LanePlace<T>::kPack;

 public:
  using Args = AttentionArgs;
  using State = AttentionState<Functor, kSweep, Acc, kPack>;

  __device__ AttentionWriter(const Args& args, int64_t batch, int64_t segment, uint32_t lane)
      : args_(args), place_(args, lane), first_row_(batch * args.shape.segments + segment) {}

  __device__ __forceinline__ void operator()(int local, const Each<State, 1>& states) const {
    const State& state = states.at[0];
    const int64_t first_head = (first_row_ + local) * args_.shape.heads;
    const int64_t value = first_head * args_.value_features + place_.value;
    if constexpr (kSweep == Sweep::kForward) {
      const Acc share = state.share(), saved[] = {state.anchor(), share};
      if (place_.feature == 0) store(args_.key_out, (first_head + place_.head) * 2, saved, 1);
      if (place_.has_value) store(args_.value_out, value, state.sums, share);
    } else {
      const int64_t key = first_head * args_.key_features + place_.key;
      if (place_.has_key) store(args_.key_out, key, state.keys, args_.scale.as<Acc>());
      if (State::kHasValues && place_.has_value) store(args_.value_out, value, state.values, 1);
    }
  }

 private:
  template <int kCount>
  static __device__ __forceinline__ void store(void* array, int64_t index,
                                               const Acc (&numbers)[kCount], Acc factor) {
    constexpr int kStep = lesser<int>(kCount, kMaxPackBytes / sizeof(Acc));
#pragma unroll
    for (int first = 0; first < kCount; first += kStep) {
      Pack<Acc, kStep>::of([&](int i) {
        return numbers[first + i] * factor;
      }).store(static_cast<Acc*>(array) + index + first);
    }
  }

  const Args& args_;
  LanePlace<T> place_;
  int64_t first_row_;
};

// The shape in lanes, and how they are dealt out.
struct AttentionPlan {
  ProductShape shape;
  FoldGrid grid;
  bool is_wide;

  explicit AttentionPlan(const AttentionShape& given) : shape(given) {
    const int pack = kAttentionGrainBytes / storage_bytes(given.dtype);
    const uint64_t packs = given.features / pack;
    const bool has_dots = given.score != Score::kGat || given.sweep != Sweep::kForward;
    is_wide = has_dots && packs > kWarpSize;
    shape.features = !has_dots ? packs
                     : is_wide ? round_up(packs, kWarpSize)
                               : std::bit_ceil(packs);

    // A group holds whole sets of the lanes that shuffle together.
    const int together = has_dots ? lesser<int64_t>(shape.features, kWarpSize) : 1;
    grid = grid_of(attention_schedule(given, shape.features * pack, together * pack),
                   shape.width() * pack, together * pack);
    grid.lanes *= together;
    grid.groups = kThreads / grid.lanes;
  }
};

// Calls `body.operator()<T, Functor, kSweep>()`.
template <class Body>
auto visit_form(const AttentionShape& shape, const Body& body) {
  return visit_dtype(shape.dtype, [&]<class T>() {
    return visit_attention(shape, [&]<class Functor, Sweep kSweep>() {
      return body.template operator()<T, Functor, kSweep>();
    });
  });
}

}  // namespace

int64_t Backend::attention_scratch_bytes(const AttentionShape& shape) {
  const AttentionPlan plan(shape);
  return visit_form(shape, [&]<class T, class Functor, Sweep kSweep>() {
    return Carries<typename AttentionWriter<T, Functor, kSweep>::State>::bytes(plan.shape,
                                                                               plan.grid.partition);
  });
}

void Backend::run(const AttentionArgs& given, void* scratch) const {
  const AttentionPlan plan(given.attention_shape());
  AttentionArgs args = given;
  args.shape = plan.shape;
  visit_form(given.attention_shape(), [&]<class T, class Functor, Sweep kSweep>() {
    using Writer = AttentionWriter<T, Functor, kSweep>;
    using enum AttentionForm;
    const bool has_terms =
        args.bias.data || args.seed.data || (Functor::kIsScalar && args.extra.data);
    const auto kernel = plan.is_wide ? fold_rows<AttendedRows<T, Functor, kSweep, kWide>, Writer>
                        : has_terms
                            ? fold_rows<AttendedRows<T, Functor, kSweep, kWithTerms>, Writer>
                            : fold_rows<AttendedRows<T, Functor, kSweep, kPlain>, Writer>;
    fold_and_join<Writer, 1>(stream, kernel, kThreads, Stretches::bytes(plan.grid), args, plan.grid,
                             scratch);
  });
}

}  // namespace sparsered::cuda
