// Reductions within a block, over any state or tuple of states. This header is public.
//
// Warps cut each group into *runs*. Every warp reduces its runs and publishes its first and its
// last, the only ones that can go on in another warp. After one barrier, each thread joins its
// group's.
#pragma once

#include "sparsered/cuda/warp.cuh"

namespace sparsered::cuda {

// Reduces each group of `group_size` consecutive threads, from 1 to 1,024; the block's last group
// may be shorter. All of the block's threads call it, with one size, and each gets its group's
// state. It ends with a barrier, so calls may follow each other directly.
template <class State>
__device__ __forceinline__ State block_reduce(State state, int group_size) {
  constexpr int kMaxWarps = 1024 / kWarpSize;
  // Raw bytes, since shared variables may have no constructor.
  __shared__ alignas(State) char published[2 * kMaxWarps * sizeof(State)];
  State* const first_runs = reinterpret_cast<State*>(published);
  State* const last_runs = first_runs + kMaxWarps;

  const int thread = thread_in_block(), warp = thread / kWarpSize, warp_begin = warp * kWarpSize;
  const int begin = thread / group_size * group_size;
  const int end = lesser(begin + group_size, threads_in_block());
  const int run_begin = greater(begin, warp_begin), run_end = lesser(end, warp_begin + kWarpSize);

  state = merge_following(state, run_end - 1 - thread, lesser(group_size, kWarpSize));
  if (thread == warp_begin) first_runs[warp] = state;
  if (thread == begin && run_end < end) last_runs[warp] = state;
  state = shuffle_from(state, run_begin - warp_begin, lanes_of_warp());
  __syncthreads();

  const int first_warp = begin / kWarpSize, last_warp = (end - 1) / kWarpSize;
  if (first_warp < last_warp) state = last_runs[first_warp];
  for (int other = first_warp + 1; other <= last_warp; ++other) state.merge(first_runs[other]);
  __syncthreads();
  return state;
}

// Reduces the whole block. Every thread gets the result.
template <class State>
__device__ __forceinline__ State block_reduce(const State& state) {
  return block_reduce(state, threads_in_block());
}

}  // namespace sparsered::cuda
