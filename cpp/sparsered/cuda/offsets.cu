// Offsets for sorted ids, and the milestones of any offsets.
//
// Each run of equal ids marks where it starts, and so does each *chunk* of segments. An empty
// segment starts where the next one does, so a running minimum from the right follows.
#include "sparsered/cuda/backend.h"
#include "sparsered/cuda/block.cuh"
#include "sparsered/cuda/launch.cuh"
#include "sparsered/cuda/scan.cuh"
#include "sparsered/cuda/tuning.h"

namespace sparsered::cuda {
namespace {

constexpr int kIdsPerThread = 8, kStartsPerThread = 4, kChunk = kScalarThreads * kStartsPerThread;

// Unsigned, so that memory filled with ones stands for no start at all.
template <class Index>
using Start = std::conditional_t<sizeof(Index) == 8, unsigned long long, unsigned>;

__host__ __device__ int64_t chunks_of(const GroupShape& shape) {
  return shape.segments / kChunk + 1;
}

template <class Index>
__global__ void __launch_bounds__(kScalarThreads)
    mark_starts(const StartsArgs args, uint32_t blocks, Start<Index>* chunk_starts) {
  const int64_t batch = blockIdx.x / blocks, entries = args.shape.entries;
  const int64_t first = int64_t{blockIdx.x % blocks} * kScalarThreads * kIdsPerThread + threadIdx.x;
  const Index* const ids = static_cast<const Index*>(args.ids) + batch * entries + first;
  auto* const starts = static_cast<Start<Index>*>(args.offsets) + batch * (args.shape.segments + 1);
  Index own[kIdsPerThread], before[kIdsPerThread];
#pragma unroll
  for (int k = 0; k < kIdsPerThread; ++k) {
    const int64_t position = first + k * kScalarThreads;
    own[k] = position < entries ? __ldg(ids + k * kScalarThreads) : kAbsent;
    before[k] = position > 0 && position < entries ? __ldg(ids + k * kScalarThreads - 1) : kAbsent;
  }
#pragma unroll
  for (int k = 0; k < kIdsPerThread; ++k) {
    if (own[k] == before[k] || !in_range<Index>(own[k], args.shape.segments)) continue;
    const Start<Index> position = first + k * kScalarThreads;
    atomicMin(starts + own[k], position);
    if (in_range<Index>(before[k], args.shape.segments) && (own[k] ^ before[k]) < kChunk) continue;
    atomicMin(chunk_starts + batch * chunks_of(args.shape) + own[k] / kChunk, position);
  }
}

// A block takes one chunk, from its end.
template <class Index>
__global__ void __launch_bounds__(kScalarThreads)
    spread_starts(const StartsArgs args, const Start<Index>* chunk_starts) {
  using Least = Min<Start<Index>>;
  const uint32_t chunks = chunks_of(args.shape), later = chunks - 1 - blockIdx.x % chunks;
  const int64_t size = args.shape.segments + 1;
  const int64_t last = int64_t{chunks - later} * kChunk - 1 - threadIdx.x * kStartsPerThread;
  auto* const starts = static_cast<Start<Index>*>(args.offsets) + blockIdx.x / chunks * size;
  Least own[kStartsPerThread];
#pragma unroll
  for (int k = 0; k < kStartsPerThread; ++k) {
    own[k] = Least::lift(last - k < size ? starts[last - k] : args.shape.entries);
    if (k > 0) own[k].merge(own[k - 1]);
  }
  // Starts rise, so the search can stop at the first later chunk that has one.
  Least least = Least::lift(args.shape.entries);
  for (uint32_t seen = 0; seen < later && least.finish() == args.shape.entries; seen += kChunk) {
#pragma unroll
    for (int k = 0; k < kStartsPerThread; ++k) {
      const uint32_t ahead = seen + k * kScalarThreads + threadIdx.x;
      if (ahead < later) least.merge(Least::lift(chunk_starts[blockIdx.x + 1 + ahead]));
    }
    least = block_reduce(least);
  }
  least.merge(preceding_in_block(own[kStartsPerThread - 1]));
#pragma unroll
  for (int k = 0; k < kStartsPerThread; ++k) {
    least.merge(own[k]);
    if (last - k < size) starts[last - k] = least.finish();
  }
}

template <class Index>
void find_starts(cudaStream_t stream, const StartsArgs& args, void* scratch) {
  const GroupShape& shape = args.shape;
  const uint32_t blocks = ceil_div(shape.entries, kScalarThreads * kIdsPerThread);
  const int64_t chunks = shape.batch * chunks_of(shape);
  auto* const chunk_starts = static_cast<Start<Index>*>(scratch);
  check(cudaMemsetAsync(args.offsets, 0xff, shape.batch * (shape.segments + 1) * sizeof(Index),
                        stream));
  check(cudaMemsetAsync(chunk_starts, 0xff, chunks * sizeof(Index), stream));
  Launch{stream, shape.batch * blocks, kScalarThreads}(mark_starts<Index>, args, blocks,
                                                       chunk_starts);
  Launch{stream, chunks, kScalarThreads}(spread_starts<Index>, args, chunk_starts);
}

template <class Index>
__global__ void find_milestones(const MilestoneArgs args) {
  if (thread_in_grid() < args.shape.batch * args.count()) args.find<Index>(thread_in_grid());
}

}  // namespace

int64_t Backend::starts_scratch_bytes(const GroupShape& shape) {
  return shape.batch * chunks_of(shape) * sizeof(int64_t);
}

void Backend::run(const StartsArgs& args, void* scratch) const {
  (args.shape.wide_indices ? find_starts<int64_t> : find_starts<int32_t>)(stream, args, scratch);
}

void Backend::run(const MilestoneArgs& args) const {
  Launch{stream, ceil_div(args.shape.batch * args.count(), kThreads), kThreads}(
      args.shape.wide_indices ? find_milestones<int64_t> : find_milestones<int32_t>, args);
}

}  // namespace sparsered::cuda
