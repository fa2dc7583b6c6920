// Checks the public warp and block reductions against a plain loop, and prints how many checks ran.
#include <cuda_runtime.h>

#include <cstdio>

#include "sparsered/cuda/block.cuh"

using namespace sparsered;
using namespace sparsered::cuda;

struct Tally {
  unsigned checks, failures;
};

// Sums stay below 256, which even bfloat16 holds exactly.
__device__ int number_of(int thread, int round) {
  return (thread * 37 + round) % 41 == 0 ? 1 + thread % 3 : 0;
}

template <class T>
__device__ T as(int number) {
  return Number<T>::from(number);
}

template <class T>
__device__ bool equals(const T& value, int number) {
  return value == as<T>(number);
}

// Its merge does not commute.
struct Ends {
  int first, last;
  __device__ void merge(const Ends& later) { last = later.last; }
};

template <class T, bool kHasPositions>
__global__ void __launch_bounds__(1024) check(int group_size, Tally* tally) {
  const int thread = thread_in_block();
  const auto verify = [&](int round, int begin, int end, bool holds, const auto& reduce) {
    const T own = as<T>(number_of(thread, round));
    using Place = std::conditional_t<kHasPositions, T, int>;
    const Place place = as<Place>(number_of(thread, round));
    const auto found = reduce(fuse(Sum<T>::lift(own), Min<T>::lift(own), Max<T>::lift(own),
                                   ArgMin<Place>::lift(place, thread),
                                   ArgMax<Place>::lift(place, thread), Ends{thread, thread}));
    int sum = 0, least = begin, most = begin;
    for (int other = begin; other < end; ++other) {
      sum += number_of(other, round);
      if (number_of(other, round) < number_of(least, round)) least = other;
      if (number_of(other, round) > number_of(most, round)) most = other;
    }
    const bool right = equals(get<0>(found).finish(), sum) &&
                       equals(get<1>(found).finish(), number_of(least, round)) &&
                       equals(get<2>(found).finish(), number_of(most, round)) &&
                       get<3>(found).finish() == least && get<4>(found).finish() == most &&
                       get<5>(found).first == begin && get<5>(found).last == end - 1;
    atomicAdd(&tally->checks, holds);
    atomicAdd(&tally->failures, holds && !right);
  };

  const int threads = threads_in_block(), begin = thread / group_size * group_size;
  for (int round = 0; round < 2; ++round) {
    verify(round, begin, lesser(begin + group_size, threads), true,
           [&](auto state) { return block_reduce(state, group_size); });
  }
  verify(2, 0, threads, true, [&](auto state) { return block_reduce(block_reduce(state, 1)); });
  if (group_size > kWarpSize) return;

  const int warp_begin = thread / kWarpSize * kWarpSize;
  const int first = warp_begin + thread % kWarpSize / group_size * group_size;
  const int end = lesser(first + group_size, warp_begin + threads_in_warp());
  verify(3, first, end, true, [&](auto state) { return warp_reduce(state, group_size); });
  if (kWarpSize % group_size != 0 || threads_in_warp() < kWarpSize) return;
  verify(4, first, end, thread == first,
         [&](auto state) { return warp_reduce_to_first(state, group_size); });
}

int main() {
  Tally tally{}, *on_device;
  cudaMalloc(&on_device, sizeof tally);
  cudaMemset(on_device, 0, sizeof tally);
  for (const auto kernel :
       {check<__half, true>, check<__half2, false>, check<__nv_bfloat16, true>,
        check<__nv_bfloat162, false>, check<float, true>, check<double, true>, check<int32_t, true>,
        check<uint32_t, true>, check<int64_t, true>, check<uint64_t, true>}) {
    for (const dim3 block : {dim3(1), dim3(5), dim3(32), dim3(33), dim3(7, 9), dim3(5, 6, 7),
                             dim3(1000), dim3(16, 8, 8)}) {
      for (const int group_size : {1, 2, 3, 8, 17, 32, 33, 48, 64, 100, 512, 1024}) {
        kernel<<<1, block>>>(group_size, on_device);
      }
    }
  }
  cudaMemcpy(&tally, on_device, sizeof tally, cudaMemcpyDeviceToHost);
  std::printf("%u checks, %u failures, %s\n", tally.checks, tally.failures,
              cudaGetErrorString(cudaGetLastError()));
}
