// Statistics of a dense matrix's rows, which need no pattern.
//
// A group of threads takes a row. Long rows are cut into *chunks*, a block each, which a second
// kernel joins.
#include "sparsered/cuda/any_pack.cuh"
#include "sparsered/cuda/backend.h"
#include "sparsered/cuda/block.cuh"
#include "sparsered/cuda/launch.cuh"
#include "sparsered/cuda/tuning.h"
#include "sparsered/cuda/writers.cuh"

namespace sparsered::cuda {
namespace {

// Rows are numbered through the whole batch.
template <class Acc, class Writer, int kWidth, class State = typename Writer::State>
__global__ void __launch_bounds__(kScalarThreads)
    fold_chunks(const __grid_constant__ DenseArgs args, const DenseSchedule schedule,
                State* chunks) {
  const int lanes = 1 << schedule.log_lanes, lane = threadIdx.x & (lanes - 1);
  const int64_t group = thread_in_grid() >> schedule.log_lanes;
  const int64_t row = schedule.chunks == 1 ? group : blockIdx.x / schedule.chunks;
  const bool exists = row < args.shape.batch * args.shape.segments;
  const uint32_t begin = (group - row * schedule.chunks) * kDenseChunk;
  const uint32_t end = exists ? lesser(begin + kDenseChunk, schedule.length) : 0;
  const uint32_t bytes = AnyPacks<Acc, kWidth>::element_bytes(args.shape.dtype),
                 stride = lanes * kWidth;
  const char* const x = args.x.bytes(0, bytes) + row * schedule.length * bytes;
  const uint32_t row_start =
      (args.shape.batch == 1 ? row : row % args.shape.segments) * schedule.length;

  State state = State::identity();
#pragma unroll 1
  for (uint32_t first = begin + lane * kWidth; first < end; first += kScalarsInFlight * stride) {
    AnyPacks<Acc, kWidth, kScalarsInFlight> packs{};
#pragma unroll
    for (int k = 0; k < kScalarsInFlight; ++k) {
      if (first + k * stride < end)
        packs.load(k, row_at(x, first + k * stride, bytes), args.shape.dtype);
    }
    const auto values = packs.widened(args.shape.dtype);
#pragma unroll
    for (int i = 0; i < kScalarsInFlight * kWidth; ++i) {
      const uint32_t at = first + i / kWidth * stride;
      if (at < end) state.merge(State::lift(values.at[i], row_start + at + i % kWidth));
    }
  }
  state = lanes <= kWarpSize ? warp_reduce_to_first(state, lanes) : block_reduce(state, lanes);
  if (lane > 0 || !exists) return;
  if (schedule.chunks > 1) {
    chunks[group] = state;
  } else {
    Writer(args, 0, row, 0)(0, Each<State, 1>{state});
  }
}

template <class Writer, class State = typename Writer::State>
__global__ void __launch_bounds__(kScalarThreads)
    join_chunks(const __grid_constant__ DenseArgs args, const DenseSchedule schedule,
                const State* chunks) {
  chunks += int64_t{blockIdx.x} * schedule.chunks;
  const int64_t share = ceil_div(schedule.chunks, kScalarThreads), begin = threadIdx.x * share;
  const State state =
      block_reduce(merge_range<1, 1>(begin, lesser<int64_t>(begin + share, schedule.chunks),
                                     [&](int64_t i) { return chunks[i]; }));
  if (threadIdx.x == 0) Writer(args, 0, blockIdx.x, 0)(0, Each<State, 1>{state});
}

}  // namespace

int64_t Backend::dense_scratch_bytes(const SummaryShape& shape) {
  const int64_t chunks = dense_schedule(shape, 1).chunks;
  return visit_summary(shape, [&]<class Acc, class Fused>() -> int64_t {
    return chunks == 1 ? 0
                       : shape.batch * shape.segments * chunks *
                             sizeof(typename Fused::template State<Acc>);
  });
}

void Backend::run(const DenseArgs& args, void* scratch) const {
  const ProductShape& shape = args.shape;
  const int64_t rows = shape.batch * shape.segments;
  visit_summary(args.summary_shape(), [&]<class Acc, class Fused>() {
    using Writer = StatisticsWriter<Acc, Fused>;
    using State = typename Writer::State;
    visit_any_pack_width<Acc, widest_pack(sizeof(State)) == 1 ? 1 : 4>(
        shape.entries / shape.segments, {args.x.data}, [&]<int kWidth>() {
          const DenseSchedule schedule = dense_schedule(shape, kWidth);
          const int64_t blocks =
              ceil_div(rows * schedule.chunks << schedule.log_lanes, kScalarThreads);
          auto* const chunks = static_cast<State*>(scratch);
          Launch{stream, blocks, kScalarThreads}(fold_chunks<Acc, Writer, kWidth>, args, schedule,
                                                 chunks);
          if (schedule.chunks > 1)
            Launch{stream, rows, kScalarThreads}(join_chunks<Writer>, args, schedule, chunks);
        });
  });
}

}  // namespace sparsered::cuda
