// Folds messages that are single numbers.
//
// A block stages one tile's whole messages in shared memory, with neighbouring threads on
// neighbouring entries. A thread then folds each short segment, and a warp each long one.
#pragma once

#include "sparsered/cuda/fold_grid.cuh"

namespace sparsered::cuda {

// Every lane gets the merge of the whole warp's states.
template <class State>
__device__ __forceinline__ State merge_across_warp(State state) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    state.merge({__shfl_xor_sync(kWholeWarp, state.total, distance)});
  }
  return state;
}

// Each lane of a whole warp gives a span of `staged`, and gets the merge of its states.
template <class State>
__device__ __forceinline__ State fold_spans(const State* staged, Span<int> span) {
  const int lane = threadIdx.x % kWarpSize;
  const auto fold = [&](int begin, int end, int stride) {
    State state = State::identity();
#pragma unroll 4
    for (int i = begin; i < end; i += stride) state.merge(staged[i]);
    return state;
  };
  const bool is_long = span.end - span.begin > kMaxScalarsFoldedAlone;
  State state = fold(span.begin, is_long ? 0 : span.end, 1);
  for (uint32_t owners = __ballot_sync(kWholeWarp, is_long); owners; owners &= owners - 1) {
    const int owner = __ffs(owners) - 1;
    const int begin = __shfl_sync(kWholeWarp, span.begin, owner);
    const int end = __shfl_sync(kWholeWarp, span.end, owner);
    const State whole = merge_across_warp(fold(begin + lane, end, kWarpSize));
    if (lane == owner) state = whole;
  }
  return state;
}

template <class T, class State, class Messages>
__global__ void __launch_bounds__(kScalarThreads, kScalarBlocksPerSm)
    fold_scalars(const FoldArgs args, const FoldGrid grid, const Carries<State> carries) {
  extern __shared__ uint4 shared[];
  State* const staged = reinterpret_cast<State*>(shared);

  allow_next_kernel();
  const uint32_t index = blockIdx.x % grid.tiles, batch = blockIdx.x / grid.tiles;
  const Messages messages(args, batch);
  args.visit_pattern(batch, [&](const auto& pattern) {
    const Tile tile = grid.partition.tile(pattern, index);
    // Few segments are long ones, which should go to different warps.
    constexpr int kWarps = kScalarThreads / kWarpSize;
    const int own = tile.segments < kSpreadBelow
                        ? threadIdx.x % kWarpSize * kWarps + threadIdx.x / kWarpSize
                        : threadIdx.x;
    auto slots = tile.slots(pattern, own);
    stage_entries<kScalarsInFlight, kScalarThreads>(
        pattern, tile, [&](int64_t position, bool exists) { return messages.read(position, exists); },
        [&](int32_t column, const auto& value) { return messages.stage(column, value); },
        [&](int i, const State& state) { staged[i] = state; });
    __syncthreads();

    T* const out = static_cast<T*>(args.out) + batch * args.shape.segments + tile.first_segment;
#pragma unroll 1
    for (int local = own; __any_sync(kWholeWarp, local <= tile.segments); local += kScalarThreads) {
      const auto next = tile.slots(pattern, local + kScalarThreads);
      const State state = fold_spans(staged, local <= tile.segments ? tile.clip(slots) : Span<int>{});
      if (local == tile.segments) {
        *carries.tail(blockIdx.x) = state;
      } else if (local == 0 && tile.behind(slots) > 0) {
        *carries.head(blockIdx.x) = state;
      } else if (local < tile.segments) {
        store_finished(out + local, Each<State, 1>{state});
      }
      slots = next;
    }
  });
}

}  // namespace sparsered::cuda
