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
  using Layout = Runs<PulledRows>;
  static constexpr int kWidth = kPackWidth;

  struct Read {
    Located<Acc> entry;
    int32_t row;
  };
  struct Staged {
    int32_t column, row, position;
    Acc value;
  };
  using Fetched = Numbers<Acc, kRowsInFlight * kWidth>;

  static constexpr int blocks_per_sm(size_t state_bytes) {
    return blocks_with_room_for(state_bytes * kWidth + kRowsInFlight * sizeof(Staged) +
                                Source::kBytes + 2 * sizeof(Fetched));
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
                                           const Run<Staged, kRowsInFlight>& entries) const {
    Pack<Acc, kWidth> anchors[kRowsInFlight], scales[kRowsInFlight];
#pragma unroll
    for (int k = 0; k < kRowsInFlight; ++k) {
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

// A group of lanes takes a run of entries, for one *span* of features: a head that it adds up, or
// else a slice. Nothing but the terms waits for an entry's row, so the loads of that and of its x
// overlap.
template <class Acc, int kWidth, bool kOfValues>
__global__ void __launch_bounds__(kThreads, blocks_with_room_for((4 + 2 * kOfValues) * sizeof(Acc) *
                                                                 kWidth * kRowsInFlight))
    weigh_entries(const __grid_constant__ WeighArgs args, const WeighSchedule schedule) {
  constexpr int kRun = kRowsInFlight;
  using Packs = AnyPacks<Acc, kWidth, kRun>;
  const ProductShape& shape = args.shape;
  const uint32_t lanes = 1 << schedule.log_lanes, lane = threadIdx.x & (lanes - 1),
                 groups = kThreads >> schedule.log_lanes;
  const uint32_t round = blockIdx.x / schedule.blocks, span = round % schedule.spans,
                 batch = round / schedule.spans;
  const uint32_t first =
      blockIdx.x % schedule.blocks * groups * kRun + (threadIdx.x >> schedule.log_lanes);
  const uint32_t bytes = Packs::element_bytes(shape.dtype), width = shape.width(),
                 size = shape.entries;
  const auto each = [&](const auto& step) {
#pragma unroll
    for (int k = 0; k < kRun; ++k) step(k);
  };
  WeighArgs::Entry entries[kRun];
  args.find_entries(batch, [&](int k) { return lesser(first + k * groups, size - 1); }, entries);
  const auto store = [&](int k, uint32_t row_size, uint32_t place, const auto& numbers) {
    if (first + k * groups >= size) return;
    store_any(args.out, (int64_t{batch} * size + entries[k].position) * row_size + place,
              shape.dtype, numbers);
  };

  Each<Sum<Acc>, kRun> sums = Each<Sum<Acc>, kRun>::identity();
  const uint32_t begin = span * schedule.span_features,
                 end = lesser(begin + schedule.span_features, width);
#pragma unroll 1
  for (uint32_t feature = begin + lane * kWidth; feature < end; feature += lanes * kWidth) {
    Packs own, stored{};
    Pack<Acc, kWidth> anchors[kRun], scales[kRun];
    const auto load_term = [&](const Term& term) {
      each([&](int k) {
        const int32_t row = greater(entries[k].row, 0);
        anchors[k] =
            anchors[k].load(row_at(term.anchor.of<Acc>(batch) + feature, row, width * sizeof(Acc)));
        scales[k] =
            scales[k].load(row_at(term.scale.of<Acc>(batch) + feature, row, width * sizeof(Acc)));
      });
    };
    each([&](int k) {
      const int32_t row = kOfValues ? greater(entries[k].column, 0) : entries[k].position;
      own.load(k, row_at(args.x.bytes(batch, bytes) + feature * bytes, row, width * bytes),
               shape.dtype);
      if constexpr (kOfValues) {
        const char* const values =
            args.values.bytes(batch, bytes) + (shape.features == 1 ? feature : span) * bytes;
        stored.load_values(k, row_at(values, entries[k].position, shape.heads * bytes), shape);
      }
    });
    load_term(args.terms[0]);
    const auto x = own.widened(shape.dtype), values = stored.widened_values(shape);
    const auto messages = kOfValues ? combine_all(args.combine, x, values) : x;
    typename Packs::Widened cotangents{};
#pragma unroll 1
    for (int t = 0;; load_term(args.terms[t])) {
      add_term(args.terms[t].weight, messages, anchors, scales, cotangents);
      if (++t == args.num_terms) break;
    }
    each([&](int k) {
      Numbers<Acc, kWidth> result;
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        const int at = k * kWidth + i;
        const Acc pulled =
            kOfValues ? pull_to_value(args.combine, cotangents.at[at], x.at[at], values.at[at])
                      : cotangents.at[at];
        result.at[i] = entries[k].row < 0 ? 0 : pulled;
        sums.at[k].merge(Sum<Acc>::lift(result.at[i]));
      }
      if (!kOfValues || !args.sums_features()) store(k, width, feature, result);
    });
  }
  if (!kOfValues || !args.sums_features()) return;
  sums = warp_reduce_to_first(sums, lanes);
  if (lane == 0)
    each([&](int k) { store(k, shape.heads, span, Numbers<Acc, 1>{sums.at[k].finish()}); });
}

// With one feature, every table costs an entry a trip to the cache. So each segment's terms are
// first laid side by side, and then read two at a time.
template <class Acc>
struct alignas(16) TermPair {
  Pack<Acc, 1> anchors[2], scales[2];
};

template <class Acc>
__global__ void __launch_bounds__(kScalarThreads)
    pair_terms(const __grid_constant__ WeighArgs args, uint32_t pairs, TermPair<Acc>* table) {
  const int64_t row = thread_in_grid(), batch = row / args.shape.segments,
                segment = row % args.shape.segments;
  if (batch >= args.shape.batch) return;
  for (uint32_t p = 0; p < pairs; ++p) {
    TermPair<Acc> pair;
    for (int i = 0; i < 2; ++i) {
      const Term& term = args.terms[lesser<int>(2 * p + i, args.num_terms - 1)];
      pair.anchors[i] = Pack<Acc, 1>::load(term.anchor.of<Acc>(batch) + segment);
      pair.scales[i] = Pack<Acc, 1>::load(term.scale.of<Acc>(batch) + segment);
    }
    table[row * pairs + p] = pair;
  }
}

template <class Acc>
__global__ void __launch_bounds__(kScalarThreads)
    weigh_scalars(const __grid_constant__ WeighArgs args, uint32_t blocks, uint32_t pairs,
                  const TermPair<Acc>* table) {
  constexpr int kRun = kScalarsInFlight;
  const ProductShape& shape = args.shape;
  const uint32_t batch = blockIdx.x / blocks, size = shape.entries;
  const uint32_t first = blockIdx.x % blocks * kScalarThreads * kRun + threadIdx.x;
  WeighArgs::Entry entries[kRun];
  args.find_entries(
      batch, [&](int k) { return lesser(first + k * kScalarThreads, size - 1); }, entries);
  AnyPacks<Acc, 1, kRun> x;
  const uint32_t bytes = x.element_bytes(shape.dtype);
#pragma unroll
  for (int k = 0; k < kRun; ++k)
    x.load(k, row_at(args.x.bytes(batch, bytes), entries[k].position, bytes), shape.dtype);

  Numbers<Acc, kRun> cotangents{};
  table += batch * shape.segments * pairs;
#pragma unroll 1
  for (int t = 0; t < args.num_terms; t += 2, ++table) {
    Pack<Acc, 1> anchors[2][kRun], scales[2][kRun];
#pragma unroll
    for (int k = 0; k < kRun; ++k) {
      const TermPair<Acc> pair = *row_at(table, greater(entries[k].row, 0), pairs * sizeof *table);
      for (int i = 0; i < 2; ++i) anchors[i][k] = pair.anchors[i], scales[i][k] = pair.scales[i];
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (t + i < args.num_terms)
        add_term(args.terms[t + i].weight, x.widened(shape.dtype), anchors[i], scales[i],
                 cotangents);
    }
  }
#pragma unroll
  for (int k = 0; k < kRun; ++k) {
    if (first + k * kScalarThreads >= size) return;
    store_any(args.out, int64_t{batch} * size + entries[k].position, shape.dtype,
              Numbers<Acc, 1>{entries[k].row < 0 ? 0 : cotangents.at[k]});
  }
}

template <class Acc>
void launch_weigh_scalars(cudaStream_t stream, const WeighArgs& args, void* scratch) {
  const ProductShape& shape = args.shape;
  const uint32_t pairs = ceil_div(args.num_terms, 2),
                 blocks = ceil_div(shape.entries, kScalarThreads * kScalarsInFlight);
  auto* const table = static_cast<TermPair<Acc>*>(scratch);
  Launch{stream, ceil_div(shape.batch * shape.segments, kScalarThreads), kScalarThreads}(
      pair_terms<Acc>, args, pairs, table);
  Launch{stream, shape.batch * blocks, kScalarThreads}(weigh_scalars<Acc>, args, blocks, pairs,
                                                       table);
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
    const std::vector arrays = {args.x.data, args.values.data, args.term.anchor.data,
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

int64_t Backend::weigh_scratch_bytes(const ProductShape& shape, int terms) {
  if (shape.width() > 1) return 0;
  return shape.batch * shape.segments * ceil_div(terms, 2) *
         visit_dtype(shape.dtype, [&]<class T>() { return sizeof(TermPair<Accumulator<T>>); });
}

void Backend::run(const WeighArgs& args, void* scratch) const {
  visit_dtype(args.shape.dtype, [&]<class T>() {
    using Acc = Accumulator<T>;
    if (args.shape.width() == 1 && !args.values.data)
      return launch_weigh_scalars<Acc>(stream, args, scratch);
    std::vector arrays = {args.x.data, args.values.data};
    for (const Term& term : args.terms)
      arrays.insert(arrays.end(), {term.anchor.data, term.scale.data});
    visit_any_pack_width<Acc>(packable_features(args.shape), arrays, [&]<int kWidth>() {
      const WeighSchedule schedule = weigh_schedule(args, kWidth);
      Launch{stream, args.shape.batch * schedule.spans * schedule.blocks, kThreads}(
          args.values.data ? weigh_entries<Acc, kWidth, true> : weigh_entries<Acc, kWidth, false>,
          args, schedule);
    });
  });
}

}  // namespace sparsered::cuda
