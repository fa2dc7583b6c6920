// Folds messages that are single numbers.
//
// A block stages one tile's whole messages in shared memory, with neighbouring threads on
// neighbouring entries. A group of lanes then folds each segment: the fewer the segments, the wider
// the groups. A whole warp takes over any segment that would hold its group up.
//
// `Messages` has a `read` by position and a `gather` by column, which only load, then `stage` and
// `merge`.
#pragma once

#include "sparsered/cuda/fold_grid.cuh"

namespace sparsered::cuda {

// Each group of `lanes` in a whole warp gives a span of `staged`, and its first lane gets their
// merge.
template <class Messages, class State>
__device__ __forceinline__ State fold_in_groups(const typename Messages::Staged* staged,
                                                Span<int> span, int lanes) {
  State state = State::identity();
#pragma unroll 4
  for (int i = span.begin + (threadIdx.x & (lanes - 1)); i < span.end; i += lanes) {
    Messages::merge(staged[i], state);
  }
  return warp_reduce_to_first(state, lanes);
}

// The same, with the whole warp on each long span.
template <class Messages, class State>
__device__ __forceinline__ State fold_spans(const typename Messages::Staged* staged, Span<int> span,
                                            int lanes) {
  const bool is_long = span.end - span.begin > kMaxScalarsPerLane * lanes;
  State state = fold_in_groups<Messages, State>(staged, is_long ? Span<int>{} : span, lanes);
  const bool leads = (threadIdx.x & (lanes - 1)) == 0;
  for (uint32_t rest = __ballot_sync(kWholeWarp, is_long && leads); rest; rest &= rest - 1) {
    const int owner = __ffs(rest) - 1;
    const State whole = shuffle_from(
        fold_in_groups<Messages, State>(staged, shuffle_from(span, owner), kWarpSize), 0);
    if (threadIdx.x % kWarpSize == owner) state = whole;
  }
  return state;
}

template <class Messages, class Writer, class State = typename Writer::State>
__global__ void __launch_bounds__(kScalarThreads,
                                  scalar_blocks_per_sm(sizeof(State) +
                                                       sizeof(typename Messages::Staged)))
    fold_scalars(const __grid_constant__ typename Messages::Args args, const FoldGrid grid,
                 const Carries<State> carries) {
  extern __shared__ uint4 shared[];
  auto* const staged = reinterpret_cast<typename Messages::Staged*>(shared);

  allow_next_kernel();
  const uint32_t index = blockIdx.x % grid.tiles, batch = blockIdx.x / grid.tiles;
  const Messages messages(args, batch);
  args.visit_pattern(batch, [&](const auto& pattern) {
    const Tile tile = grid.partition.tile(pattern, index);
    const int log_lanes = clamp(__clz(tile.segments) - __clz(kScalarThreads - 1), 0, 5);
    const int groups = kScalarThreads >> log_lanes, own = threadIdx.x >> log_lanes;
    auto slots = tile.slots(pattern, own);
    stage_entries<kScalarsInFlight, kScalarThreads>(
        pattern, tile,
        [&](int64_t position, bool exists) { return messages.read(args, position, exists); },
        [&](int32_t column, const auto& value) { return messages.gather(args, column, value); },
        [&](int i, const auto& gathered) { staged[i] = Messages::stage(args, gathered); });
    __syncthreads();
    if (threadIdx.x == kScalarThreads - 1) {  // whose warp has the least to do
      carries.split(blockIdx.x) = Split::of(grid.partition, tile, tile.slots(pattern, 0));
    }

    const Writer write(args, batch, tile.first_segment, 0);
#pragma unroll 1
    for (int local = own; __any_sync(kWholeWarp, local <= tile.segments); local += groups) {
      const Span span = local <= tile.segments ? tile.clip(slots) : Span<int>{};
      if (local + groups <= tile.segments) slots = tile.slots(pattern, local + groups);
      const State state = fold_spans<Messages, State>(staged, span, 1 << log_lanes);
      if (threadIdx.x != own << log_lanes) continue;
      if (local == 0) *carries.head(blockIdx.x) = state;
      if (local == tile.segments) *carries.tail(blockIdx.x) = state;
      if (local > 0 && local < tile.segments) write(local, Each<State, 1>{state});
    }
  });
}

}  // namespace sparsered::cuda
