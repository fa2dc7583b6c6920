// A fold's second kernel, which finishes each tile's first segment.
//
// Each group joins one tile's segment for one slice. The whole block shares a very long one.
#pragma once

#include "sparsered/cuda/fold_grid.cuh"

namespace sparsered::cuda {

template <class Writer, int kWidth, class State = typename Writer::State>
__global__ void __launch_bounds__(kThreads)
    join_tiles(const __grid_constant__ typename Writer::Args args, const FoldGrid grid,
               const Carries<State> carries) {
  using States = Each<State, kWidth>;
  constexpr int kBatch = sizeof(States) <= 32 ? 4 : 1;
  __shared__ States shares[kThreads];
  __shared__ struct {
    uint32_t tile;
    Split split;
  } long_splits[kThreads];
  __shared__ int num_long;

  const Seat seat(grid, blockIdx.x % grid.slices, kWidth, args.shape.width());
  const uint32_t own_tile = blockIdx.x / grid.slices * grid.groups + seat.group;
  const auto read = [&](const State* states) {
    return *reinterpret_cast<const States*>(states + seat.feature);
  };
  const auto tail_of = [&](int64_t tile) { return read(carries.tail(tile)); };
  const auto finish = [&](uint32_t tile, const Split& split, States states, const States& head) {
    states.merge(head);
    Writer(args, tile / grid.tiles, split.segment, seat.feature)(0, states);
  };
  if (threadIdx.x == 0) num_long = 0;
  __syncthreads();
  await_previous_kernel();

  if (seat.active && own_tile < carries.count()) {
    // Most segments reach one tile back, and asking for it at once saves a trip to memory.
    const Split split = carries.split(own_tile);
    const States head = read(carries.head(own_tile)), nearest = tail_of(greater(own_tile, 1u) - 1);
    if (split.tiles_behind > kMaxTilesJoinedAlone) {
      if (threadIdx.x == seat.group * grid.lanes)
        long_splits[atomicAdd(&num_long, 1)] = {own_tile, split};
    } else if (split.segment != kAbsent) {
      States states =
          merge_range<0, kBatch>(own_tile - split.tiles_behind, int64_t{own_tile} - 1, tail_of);
      if (split.tiles_behind > 0) states.merge(nearest);
      finish(own_tile, split, states, head);
    }
  }
  __syncthreads();

  for (int i = 0; i < num_long; ++i) {
    const auto [tile, split] = long_splits[i];
    const int64_t share = ceil_div<uint32_t>(split.tiles_behind, grid.groups);
    const int64_t begin = tile - split.tiles_behind + seat.group * share;
    States states = States::identity(), head = states;
    if (seat.active) {
      head = read(carries.head(tile));
      states = merge_range<2, kBatch>(begin, lesser<int64_t>(begin + share, tile), tail_of);
    }
    for (int distance = 1; distance < grid.groups; distance *= 2) {
      shares[threadIdx.x] = states;
      __syncthreads();
      const int later = seat.group + distance;
      if (later < grid.groups) states.merge(shares[seat.peer(grid, later)]);
      __syncthreads();
    }
    if (seat.active && seat.group == 0) finish(tile, split, states, head);
  }
}

}  // namespace sparsered::cuda
