// How a block finds its tile of the partition and stages the tile's entries in shared memory.
// Searching here, and not in a kernel of its own, saves small products a launch.
#pragma once

#include "sparsered/core/partition.h"
#include "sparsered/core/pattern.h"
#include "sparsered/cuda/tuning.h"

namespace sparsered::cuda {

inline constexpr unsigned kWholeWarp = 0xffffffffu;

// A 32-way search by a whole warp. Every lane gets the number of segments finished before `tile`.
template <class Index>
__device__ __forceinline__ uint32_t count_finished(const Partition& partition, const Index* offsets,
                                                   int64_t tile) {
  const uint32_t lane = threadIdx.x % kWarpSize;
  uint32_t low = 0, high = partition.segments;
  while (low < high) {
    const uint32_t step = ceil_div(high - low, kWarpSize);
    const uint32_t probe = low + (lane + 1) * step - 1;
    const bool finished = probe < high && partition.finished_before(offsets, probe, tile);
    low += __popc(__ballot_sync(kWholeWarp, finished)) * step;
    high = lesser(high, low + step - 1);
  }
  return low;
}

// The whole block calls this once, and every thread gets the tile. It holds a barrier.
template <class Index>
__device__ __forceinline__ Tile locate_tile(const Partition& partition, const Index* offsets,
                                            int64_t index) {
  __shared__ uint32_t ends[2];
  const int warp = threadIdx.x / kWarpSize;
  if (warp < 2) {
    const uint32_t finished = count_finished(partition, offsets, index + warp);
    if (threadIdx.x % kWarpSize == 0) ends[warp] = finished;
  }
  __syncthreads();
  return partition.tile(index, ends[0], ends[1]);
}

// Calls `store(i, load(entry))` for each of the tile's entries, then for absent ones up to a
// multiple of kBatch. A thread issues kBatch loads before it waits for any.
template <int kBatch, class Index, class Load, class Store>
__device__ __forceinline__ void stage_entries(const Pattern<Index>& pattern, const Tile& tile,
                                              const Load& load, const Store& store) {
  const int padded = round_up(tile.entries, kBatch);
#pragma unroll 1
  for (int first = threadIdx.x; first < padded; first += kBatch * kThreads) {
    Entry entries[kBatch];
#pragma unroll
    for (int k = 0; k < kBatch; ++k) {
      const int i = first + k * kThreads;
      entries[k] = pattern.entry(tile.first_slot + lesser(i, tile.entries - 1));
      if (i >= tile.entries) entries[k].column = kAbsent;
    }
    decltype(load(entries[0])) loaded[kBatch];
#pragma unroll
    for (int k = 0; k < kBatch; ++k) loaded[k] = load(entries[k]);
#pragma unroll
    for (int k = 0; k < kBatch; ++k) {
      if (const int i = first + k * kThreads; i < padded) store(i, loaded[k]);
    }
  }
}

// Staged values that one thread reads together, with as few instructions as their size allows.
template <class T, int kCount>
struct alignas(lesser<size_t>(sizeof(T) * kCount, 16)) Run {
  T at[kCount];

  static __device__ __forceinline__ Run load(const T* from) {
    return *reinterpret_cast<const Run*>(from);
  }
};

}  // namespace sparsered::cuda
