// How the fold engine's kernels deal features to threads, and how they write a result.
#pragma once

#include "sparsered/core/carries.h"
#include "sparsered/core/states.h"
#include "sparsered/cuda/launch.cuh"
#include "sparsered/cuda/pack.cuh"
#include "sparsered/cuda/tile.cuh"

namespace sparsered::cuda {

// A block's threads form `groups` of `lanes`, and a group covers one *slice* of the features, a
// pack a lane. The slices are shared out among `passes` over the tiles.
struct FoldGrid {
  Partition partition;
  uint32_t tiles, lanes, groups, slices, passes, slices_per_pass;
};

// A thread's place in its block. Lanes past the last group or the last feature only stage.
struct Seat {
  int group;
  uint32_t feature;
  bool active;

  __device__ Seat(const FoldGrid& grid, uint32_t slice, int pack_width, uint32_t width)
      : group(threadIdx.x / grid.lanes),
        feature((slice * grid.lanes + threadIdx.x % grid.lanes) * pack_width),
        active(group < grid.groups && feature < width) {}

  // The thread of group `other` that holds the same features.
  __device__ int peer(const FoldGrid& grid, int other) const {
    return threadIdx.x + (other - group) * grid.lanes;
  }
};

template <class T, class State, int kWidth>
__device__ __forceinline__ void store_finished(T* to, const Each<State, kWidth>& states) {
  Pack<T, kWidth>::of([&](int i) { return states.at[i].finish(); }).store(to);
}

}  // namespace sparsered::cuda
