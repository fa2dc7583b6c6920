// The backward passes of nonlinear reductions, which recompute each entry's message.
#include "sparsered/cuda/backend.h"
#include "sparsered/cuda/combined_messages.cuh"
#include "sparsered/cuda/fold.cuh"

namespace sparsered::cuda {
namespace {

// Adds a term to a pack of cotangents, and branches once for all of them.
template <class Acc, int kWidth>
__device__ __forceinline__ void add_term(Weight weight, const Features<Acc, kWidth>& messages,
                                         const Pack<Acc, kWidth>& anchors,
                                         const Pack<Acc, kWidth>& scales,
                                         Features<Acc, kWidth>& cotangents) {
  const auto by = [&](Weight known) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i)
      cotangents.at[i] += weigh(known, messages.at[i], anchors[i], scales[i]);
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
  using Values = EntryValues<Acc, kPackWidth, kManyHeads>;

 public:
  using Args = PullArgs;
  static constexpr int kWidth = kPackWidth, kInFlight = rows_in_flight(kMaxPackBytes);

  struct Read {
    Located<Acc> entry;
    int32_t own;
  };
  struct Staged {
    int32_t column, own, position;
    Acc value;
  };
  struct Fetched {
    Pack<Acc, kWidth> anchors, scales;
    typename Values::Fetched values;
  };

  static constexpr int blocks_per_sm(size_t state_bytes) {
    return blocks_with_room_for(state_bytes * kWidth +
                                kInFlight * (sizeof(Staged) + sizeof(Fetched)));
  }

  PulledRows() = default;
  __device__ PulledRows(const Args& args, int64_t batch)
      : x_(args.x.bytes(batch, storage_bytes(args.shape.dtype))),
        anchors_(args.term.anchor.of<Acc>(batch)),
        scales_(args.term.scale.of<Acc>(batch)),
        values_(args.values, args.shape, batch),
        batch_(batch) {}

  __device__ __forceinline__ PulledRows from(const Args& args, uint32_t feature) const {
    PulledRows moved = *this;
    moved.x_ += feature * storage_bytes(args.shape.dtype);
    moved.anchors_ += feature, moved.scales_ += feature;
    moved.values_ = values_.from(args.shape, feature);
    return moved;
  }

  __device__ __forceinline__ Read read(const Args& args, int64_t position, bool exists) const {
    return {values_.read(args.shape, position, exists),
            args.ids.index(batch_, exists ? position : 0, args.wide_indices, args.shape.segments)};
  }

  static __device__ __forceinline__ Staged stage(const Args& args, int32_t column,
                                                 const Read& read) {
    return {column, greater(read.own, 0), read.entry.position,
            read.entry.value.widened(args.shape.dtype).at[0]};
  }

  __device__ __forceinline__ void fetch(const Args& args, const Staged& staged,
                                        Fetched& fetched) const {
    if (staged.column < 0) return;
    fetched.anchors = Pack<Acc, kWidth>::load(row_at(anchors_, staged.column, args.row_bytes));
    fetched.scales = Pack<Acc, kWidth>::load(row_at(scales_, staged.column, args.row_bytes));
    values_.fetch(args.shape, staged.position, fetched.values);
  }

  // The segment's own row is nearly always in the L1 cache, so it is not worth registers in flight.
  __device__ __forceinline__ void merge(const Args& args, const Staged& staged,
                                        const Fetched& fetched,
                                        Each<Sum<Acc>, kWidth>& sums) const {
    if (staged.column < 0) return;
    AnyPack<Acc, kWidth> own;
    own.load(row_at(x_, staged.own, args.x_row_bytes), args.shape.dtype);
    const auto values = Values::widened(args.shape, staged.value, fetched.values);
    Features<Acc, kWidth> cotangents{};
    add_term(args.term.weight, combine_pack(args.combine, own.widened(args.shape.dtype), values),
             fetched.anchors, fetched.scales, cotangents);
    cotangents = combine_pack(pulling_to_x(args.combine), cotangents, values);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) sums.at[i].merge(Sum<Acc>::lift(cotangents.at[i]));
  }

 private:
  const char* x_;
  const Acc *anchors_, *scales_;
  Values values_;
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
  const uint32_t bytes = AnyPack<Acc, kWidth>::element_bytes(shape.dtype), width = shape.width();
  const int64_t out_row = batch * shape.entries + entry.position;

  Sum<Acc> sum = Sum<Acc>::identity();
  const uint32_t begin = span * schedule.span_features;
  const uint32_t end = exists ? lesser(begin + schedule.span_features, width) : 0;
#pragma unroll 1
  for (uint32_t feature = begin + lane * kWidth; feature < end; feature += lanes * kWidth) {
    Features<Acc, kWidth> cotangents{};
    if (entry.row >= 0) {
      AnyPack<Acc, kWidth> own;
      HeadValues<Acc, kWidth> stored{};
      own.load(row_at(args.x.bytes(batch, bytes) + feature * bytes, entry.column, width * bytes),
               shape.dtype);
      if (args.values.data) {
        const uint32_t head = shape.features == 1 ? feature : span;
        stored.load(row_at(args.values.bytes(batch, bytes) + head * bytes, entry.position,
                           shape.heads * bytes),
                    shape);
      }
      const auto x = own.widened(shape.dtype), values = stored.widened(shape);
      const auto messages = combine_pack(args.combine, x, values);
      const auto own_row = [&](const Operand& table) {
        return Pack<Acc, kWidth>::load(
            row_at(table.of<Acc>(batch) + feature, entry.row, width * sizeof(Acc)));
      };
#pragma unroll 1
      for (int t = 0; t < args.num_terms; ++t) {
        const Term& term = args.terms[t];
        add_term(term.weight, messages, own_row(term.anchor), own_row(term.scale), cotangents);
      }
      if (args.values.data) {
#pragma unroll
        for (int k = 0; k < kWidth; ++k)
          cotangents.at[k] = pull_to_value(args.combine, cotangents.at[k], x.at[k], values.at[k]);
      }
    }
    if (args.sums_features()) {
#pragma unroll
      for (const Acc cotangent : cotangents.at) sum.merge(sum.lift(cotangent));
    } else {
      AnyPack<Acc, kWidth>::store(args.out, out_row * width + feature, shape.dtype,
                                  [&](int k) { return cotangents.at[k]; });
    }
  }
  if (!args.sums_features()) return;
  sum = warp_reduce_to_first(sum, lanes);
  if (exists && lane == 0) {
    AnyPack<Acc, 1>::store(args.out, out_row * shape.heads + span, shape.dtype,
                           [&](int) { return sum.finish(); });
  }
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
