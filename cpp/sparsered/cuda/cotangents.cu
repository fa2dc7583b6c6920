// The backward passes of nonlinear reductions, which recompute each entry's message.
#include "sparsered/cuda/backend.h"
#include "sparsered/cuda/combined_messages.cuh"
#include "sparsered/cuda/fold.cuh"

namespace sparsered::cuda {
namespace {

// Adds a term to the cotangents of some packs, and branches once for all of them.
template <class Acc, int kWidth, int kCount>
__device__ __forceinline__ void add_term(Weight weight, const Numbers<Acc, kCount>& messages,
                                         const Pack<Acc, kWidth>* anchors,
                                         const Pack<Acc, kWidth>* scales,
                                         Numbers<Acc, kCount>& cotangents) {
  const auto by = [&](Weight known) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      cotangents.at[i] += weigh(known, messages.at[i], anchors[i / kWidth][i % kWidth],
                                scales[i / kWidth][i % kWidth]);
    }
  };
  if (weight == Weight::kEqual) return by(Weight::kEqual);
  if (weight == Weight::kConstant) return by(Weight::kConstant);
  if (weight == Weight::kCentred) return by(Weight::kCentred);
  if (weight == Weight::kExponential) return by(Weight::kExponential);
  by(Weight::kInverse);
}

// Each entry's share of the cotangent of its segment's row of x.
template <class Acc, int kPackWidth, bool kManyHeads>
class PulledRows {
  using Source = Operands<Acc, kPackWidth, kManyHeads>;

 public:
  using Args = PullArgs;
  static constexpr int kWidth = kPackWidth, kInFlight = Source::kRun;

  struct Read {
    Located<Acc> entry;
    int32_t row;
  };
  struct Staged {
    int32_t column, row, position;
    Acc value;
  };
  using Fetched = Numbers<Acc, kInFlight * kWidth>;

  static constexpr int blocks_per_sm(size_t state_bytes) {
    return blocks_with_room_for(state_bytes * kWidth + kInFlight * sizeof(Staged) + Source::kBytes +
                                2 * sizeof(Fetched));
  }

  PulledRows() = default;
  __device__ PulledRows(const Args& args, int64_t batch)
      : source_(args.x, args.values, args.shape, batch),
        anchors_(args.term.anchor.of<Acc>(batch)),
        scales_(args.term.scale.of<Acc>(batch)),
        batch_(batch) {}

  __device__ __forceinline__ PulledRows from(const Args& args, uint32_t feature) const {
    PulledRows moved = *this;
    moved.source_.move_to(args.shape, feature);
    moved.anchors_ += feature, moved.scales_ += feature;
    return moved;
  }

  __device__ __forceinline__ Read read(const Args& args, int64_t position, bool exists) const {
    const Located<Acc> entry = source_.read(args.shape, position, exists);
    return {entry, args.ids.index(batch_, entry.position, args.wide_indices, args.shape.segments)};
  }

  static __device__ __forceinline__ Staged stage(const Args& args, int32_t column,
                                                 const Read& read) {
    return {column, read.row, read.entry.position,
            read.entry.value.widened(args.shape.dtype).at[0]};
  }

  __device__ __forceinline__ Fetched fetch(const Args& args,
                                           const Run<Staged, kInFlight>& entries) const {
    Pack<Acc, kWidth> anchors[kInFlight], scales[kInFlight];
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      const int32_t column = greater(entries.at[k].column, 0);
      anchors[k] = Pack<Acc, kWidth>::load(row_at(anchors_, column, args.row_bytes));
      scales[k] = Pack<Acc, kWidth>::load(row_at(scales_, column, args.row_bytes));
    }
    const auto [x, values] = source_.fetch(args.shape, args.x_row_bytes, entries);
    Fetched cotangents{};
    add_term(args.term.weight, combine_all(args.combine, x, values), anchors, scales, cotangents);
    return combine_all(pulling_to_x(args.combine), cotangents, values);
  }

  static __device__ __forceinline__ void merge(const Staged& staged, const Fetched& cotangents,
                                               int k, Each<Sum<Acc>, kWidth>& sums) {
    if (staged.column < 0) return;
#pragma unroll
    for (int i = 0; i < kWidth; ++i)
      sums.at[i].merge(Sum<Acc>::lift(cotangents.at[k * kWidth + i]));
  }

 private:
  Source source_;
  const Acc *anchors_, *scales_;
  uint32_t batch_;
};

// A group of lanes takes one entry's *span* of features: a head that it adds up, or else all of
// them.
template <class Acc, int kWidth>
__global__ void __launch_bounds__(kScalarThreads)
    weigh_entries(const __grid_constant__ WeighArgs args, const WeighSchedule schedule) {
  const ProductShape& shape = args.shape;
  const int lanes = 1 << schedule.log_lanes, lane = threadIdx.x & (lanes - 1);
  const uint32_t round = blockIdx.x / schedule.blocks, span = round % schedule.spans,
                 batch = round / schedule.spans;
  const uint32_t i = blockIdx.x % schedule.blocks * (kScalarThreads >> schedule.log_lanes) +
                     (threadIdx.x >> schedule.log_lanes);
  const bool exists = i < shape.entries;
  const auto entry = args.entry(batch, exists ? i : 0);
  const uint32_t bytes = AnyPacks<Acc, kWidth>::element_bytes(shape.dtype), width = shape.width();
  const int64_t out_row = batch * shape.entries + entry.position;

  Sum<Acc> sum = Sum<Acc>::identity();
  const uint32_t begin = span * schedule.span_features;
  const uint32_t end = exists ? lesser(begin + schedule.span_features, width) : 0;
#pragma unroll 1
  for (uint32_t feature = begin + lane * kWidth; feature < end; feature += lanes * kWidth) {
    // Nothing but the terms waits for the row, so the loads of an entry's row and its x overlap.
    AnyPacks<Acc, kWidth> own, stored{};
    own.load(0,
             row_at(args.x.bytes(batch, bytes) + feature * bytes, greater(entry.column, 0),
                    width * bytes),
             shape.dtype);
    if (args.values.data) {
      const uint32_t head = shape.features == 1 ? feature : span;
      stored.load_values(0,
                         row_at(args.values.bytes(batch, bytes) + head * bytes, entry.position,
                                shape.heads * bytes),
                         shape);
    }
    const auto own_row = [&](const Operand& table) {
      return Pack<Acc, kWidth>::load(
          row_at(table.of<Acc>(batch) + feature, greater(entry.row, 0), width * sizeof(Acc)));
    };
    auto anchors = own_row(args.terms[0].anchor), scales = own_row(args.terms[0].scale);
    const auto x = own.widened(shape.dtype), values = stored.widened_values(shape);
    const auto messages = combine_all(args.combine, x, values);
    Numbers<Acc, kWidth> cotangents{};
#pragma unroll 1
    for (int t = 0;;) {
      add_term(args.terms[t].weight, messages, &anchors, &scales, cotangents);
      if (++t == args.num_terms) break;
      anchors = own_row(args.terms[t].anchor), scales = own_row(args.terms[t].scale);
    }
#pragma unroll
    for (int k = 0; k < kWidth; ++k) {
      if (args.values.data)
        cotangents.at[k] = pull_to_value(args.combine, cotangents.at[k], x.at[k], values.at[k]);
      if (entry.row < 0) cotangents.at[k] = 0;
      sum.merge(sum.lift(cotangents.at[k]));
    }
    if (!args.sums_features())
      store_any(args.out, out_row * width + feature, shape.dtype, cotangents);
  }
  if (!args.sums_features()) return;
  sum = warp_reduce_to_first(sum, lanes);
  if (exists && lane == 0)
    store_any(args.out, out_row * shape.heads + span, shape.dtype, Numbers<Acc, 1>{sum.finish()});
}

}  // namespace

int64_t Backend::pull_scratch_bytes(const ProductShape& shape) {
  return visit_dtype(shape.dtype, [&]<class T>() {
    return Carries<Sum<Accumulator<T>>>::bytes(shape, pull_schedule(shape).partition);
  });
}

void Backend::run(const PullArgs& args, void* scratch) const {
  const FoldSchedule schedule = pull_schedule(args.shape);
  visit_dtype(args.shape.dtype, [&]<class T>() {
    using Acc = Accumulator<T>;
    const auto arrays = {args.x.data, args.values.data, args.term.anchor.data,
                         args.term.scale.data};
    visit_any_pack_width<Acc>(packable_features(args.shape), arrays, [&]<int kWidth>() {
      if (args.shape.heads > 1) {
        return launch_rows<PulledRows<Acc, kWidth, true>, SumWriter<Acc>>(stream, args, schedule,
                                                                          scratch);
      }
      launch_rows<PulledRows<Acc, kWidth, false>, SumWriter<Acc>>(stream, args, schedule, scratch);
    });
  });
}

void Backend::run(const WeighArgs& args) const {
  visit_dtype(args.shape.dtype, [&]<class T>() {
    using Acc = Accumulator<T>;
    visit_any_pack_width<Acc>(packable_features(args.shape), {args.x.data, args.values.data},
                              [&]<int kWidth>() {
                                const WeighSchedule schedule = weigh_schedule(args, kWidth);
                                Launch{stream, args.shape.batch * schedule.spans * schedule.blocks,
                                       kScalarThreads}(weigh_entries<Acc, kWidth>, args, schedule);
                              });
  });
}

}  // namespace sparsered::cuda
