// Offsets for sorted ids, and the milestones of any offsets.
//
// Each run of equal ids marks where it starts. An empty segment starts where the next one does, so
// a running minimum from the right follows: within *chunks* of segments, and then across them.
#include "sparsered/cuda/backend.h"
#include "sparsered/cuda/block.cuh"
#include "sparsered/cuda/launch.cuh"
#include "sparsered/cuda/tuning.h"

namespace sparsered::cuda {
namespace {

constexpr int kChunk = 1024, kIdsPerThread = 8;

// Unsigned, so that memory filled with ones stands for no start at all.
template <class Index>
using Start = std::conditional_t<sizeof(Index) == 8, unsigned long long, unsigned>;

__host__ __device__ int64_t chunks_of(const GroupShape& shape) {
  return shape.segments / kChunk + 1;
}

template <class Index>
__global__ void __launch_bounds__(kScalarThreads)
    mark_starts(const StartsArgs args, uint32_t blocks) {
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
    atomicMin(starts + own[k], static_cast<Start<Index>>(first + k * kScalarThreads));
  }
}

// A block takes one chunk. It first only reports its least start, and when `kSpreads` finishes.
template <class Index, bool kSpreads>
__global__ void __launch_bounds__(kChunk)
    scan_chunk(const StartsArgs args, Start<Index>* least_of_chunks) {
  using Least = Min<Start<Index>>;
  const uint32_t chunks = chunks_of(args.shape), chunk = blockIdx.x % chunks;
  const int64_t segment = int64_t{chunk} * kChunk + threadIdx.x, size = args.shape.segments + 1;
  auto* const starts = static_cast<Start<Index>*>(args.offsets) + blockIdx.x / chunks * size;
  Least least = Least::lift(args.shape.entries);
  if (segment < size) least.merge(Least::lift(starts[segment]));
  if constexpr (!kSpreads) {
    least = block_reduce(least);
    if (threadIdx.x == 0) least_of_chunks[blockIdx.x] = least.finish();
  } else {
    // Starts rise, so the search can stop at the first later chunk that has one.
    Least later = Least::lift(args.shape.entries);
    for (uint32_t ahead = 1; chunk + ahead < chunks && later.finish() == args.shape.entries;
         ahead += kChunk) {
      if (chunk + ahead + threadIdx.x < chunks)
        later = Least::lift(least_of_chunks[blockIdx.x + ahead + threadIdx.x]);
      later = block_reduce(later);
    }
    __shared__ Least shared[kChunk];
    for (int distance = 1; distance < kChunk; distance *= 2) {
      shared[threadIdx.x] = least;
      __syncthreads();
      if (threadIdx.x + distance < kChunk) least.merge(shared[threadIdx.x + distance]);
      __syncthreads();
    }
    least.merge(later);
    if (segment < size) starts[segment] = least.finish();
  }
}

template <class Index>
void find_starts(cudaStream_t stream, const StartsArgs& args, void* scratch) {
  const GroupShape& shape = args.shape;
  const uint32_t blocks = ceil_div(shape.entries, kScalarThreads * kIdsPerThread);
  check(cudaMemsetAsync(args.offsets, 0xff, shape.batch * (shape.segments + 1) * sizeof(Index),
                        stream));
  Launch{stream, shape.batch * blocks, kScalarThreads}(mark_starts<Index>, args, blocks);
  const Launch over_chunks{stream, shape.batch * chunks_of(shape), kChunk};
  if (chunks_of(shape) > 1)
    over_chunks(scan_chunk<Index, false>, args, static_cast<Start<Index>*>(scratch));
  over_chunks(scan_chunk<Index, true>, args, static_cast<Start<Index>*>(scratch));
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
