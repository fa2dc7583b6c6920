// Reductions within a warp, over any state or tuple of states. This header is public.
//
// Threads are counted through a block of any shape, x fastest, and states merge in that order.
#pragma once

#include <cstring>

#include "sparsered/core/compose.h"
#include "sparsered/core/states.h"
#include "sparsered/cuda/halves.cuh"

namespace sparsered::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kWholeWarp = 0xffffffffu;

__device__ __forceinline__ int thread_in_block() {
  return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

__device__ __forceinline__ int threads_in_block() { return blockDim.x * blockDim.y * blockDim.z; }

// Fewer than kWarpSize in the last warp of a block whose size is no multiple of that.
__device__ __forceinline__ int threads_in_warp() {
  return lesser(threads_in_block() - thread_in_block() / kWarpSize * kWarpSize, kWarpSize);
}

__device__ __forceinline__ unsigned lanes_of_warp() {
  return kWholeWarp >> (kWarpSize - threads_in_warp());
}

template <class T, class Move>
__device__ __forceinline__ T move_words(T value, const Move& move) {
  uint32_t words[ceil_div(sizeof(T), 4)] = {};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (uint32_t& word : words) word = move(word);
  memcpy(static_cast<void*>(&value), words, sizeof(T));
  return value;
}

// CUDA's shuffles, for a struct of any size.
template <class T>
__device__ __forceinline__ T shuffle_from(const T& value, int lane, unsigned mask = kWholeWarp) {
  return move_words(value, [=](uint32_t word) { return __shfl_sync(mask, word, lane); });
}

template <class T>
__device__ __forceinline__ T shuffle_down(const T& value, int distance,
                                          unsigned mask = kWholeWarp) {
  return move_words(value, [=](uint32_t word) { return __shfl_down_sync(mask, word, distance); });
}

// Merges into each thread's state those of the `following` lanes, which are fewer than `span`.
// Neighbours agree on where their run ends. All of the warp's threads call it, with one `span`.
template <class State>
__device__ __forceinline__ State merge_following(State state, int following, int span) {
  const unsigned mask = lanes_of_warp();
  for (int distance = 1; distance < span; distance *= 2) {
    const State later = shuffle_down(state, distance, mask);
    if (distance <= following) state.merge(later);
  }
  return state;
}

// Reduces each group of `group_size` consecutive lanes, from 1 to 32; a warp's last group may be
// shorter. All of the warp's threads call it, with one size, and each gets its group's state.
template <class State>
__device__ __forceinline__ State warp_reduce(State state, int group_size = kWarpSize) {
  const int lane = thread_in_block() % kWarpSize, first = lane / group_size * group_size;
  const int end = lesser(first + group_size, threads_in_warp());
  return shuffle_from(merge_following(state, end - 1 - lane, group_size), first, lanes_of_warp());
}

// The same in fewer instructions, where `group_size` is a power of two and the warp has all 32
// threads. Only each group's first thread gets the result.
template <class State>
__device__ __forceinline__ State warp_reduce_to_first(State state, int group_size = kWarpSize) {
  for (int distance = 1; distance < group_size; distance *= 2) {
    state.merge(shuffle_down(state, distance));
  }
  return state;
}

}  // namespace sparsered::cuda
