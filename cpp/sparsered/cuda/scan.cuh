// A running merge through a block's threads.
#pragma once

#include "sparsered/cuda/warp.cuh"

namespace sparsered::cuda {

template <class State>
__device__ __forceinline__ State preceding_in_warp(State state) {
  const auto from_before = [](const State& own, int distance) {
    const State found =
        move_words(own, [=](uint32_t word) { return __shfl_up_sync(kWholeWarp, word, distance); });
    return threadIdx.x % kWarpSize < distance ? State::identity() : found;
  };
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2)
    state.merge(from_before(state, distance));
  return from_before(state, 1);
}

// The merge of all earlier threads' states, which must commute. A block of whole warps calls it
// once.
template <class State>
__device__ __forceinline__ State preceding_in_block(State state) {
  __shared__ State warps[kWarpSize];
  const uint32_t warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  State before = preceding_in_warp(state);
  state.merge(before);
  if (lane == kWarpSize - 1) warps[warp] = state;
  __syncthreads();
  before.merge(warp_reduce(lane < warp ? warps[lane] : State::identity()));
  return before;
}

}  // namespace sparsered::cuda
