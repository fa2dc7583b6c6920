// The fold engine's kernels: each segment merges its entries' messages.
//
// A block takes one tile of the partition and one slice of the features. It stages the tile in
// shared memory and deals equal chunks of entries to *groups* of lanes, a pack of features a lane.
// A group walks its chunk and writes each segment that it passes. Segments that cross groups are
// joined through shared memory, and those that cross tiles by a second kernel, in a fixed order.
#pragma once

#include "sparsered/core/carries.h"
#include "sparsered/core/states.h"
#include "sparsered/cuda/launch.cuh"
#include "sparsered/cuda/pack.cuh"
#include "sparsered/cuda/tile.cuh"

namespace sparsered::cuda {

// Slices vary slowest in the grid, so that the one being gathered stays in the L2 cache.
struct FoldGrid {
  Partition partition;
  uint32_t tiles, slices, lanes, groups;
};

// A thread's place in its block. Lanes past the last group or the last feature only stage.
struct Seat {
  int group;
  uint32_t feature;
  bool active;

  __device__ Seat(const FoldGrid& grid, uint32_t slice, int pack_width, int64_t width)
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
  Pack<T, kWidth>::store(to, [&](int i) { return states.at[i].finish(); });
}

template <class Messages>
struct FoldTile {
  typename Messages::Staged* entries;
  uint16_t* closes;  // by entry: 1 + the segment that it is the last of, or 0
  uint16_t* bounds;  // by segment: its first entry

  __device__ FoldTile(void* shared, int items)
      : entries(static_cast<typename Messages::Staged*>(shared)),
        closes(reinterpret_cast<uint16_t*>(entries + items)),
        bounds(closes + items) {}

  static size_t bytes(int items) {
    return items * sizeof(typename Messages::Staged) + (2 * items + 1) * sizeof(uint16_t);
  }
};

template <class T, class State, class Messages>
__global__ void __launch_bounds__(kThreads, kFoldBlocksPerSm)
    fold_tiles(const FoldArgs args, const FoldGrid grid, const Carries<State> carries) {
  constexpr int kInFlight = Messages::kInFlight;
  using States = Each<State, Messages::kWidth>;
  using Staged = typename Messages::Staged;
  extern __shared__ uint4 shared[];
  __shared__ States heads[kThreads], tails[kThreads];
  __shared__ bool first_is_split;

  allow_next_kernel();
  const uint32_t index = blockIdx.x % grid.tiles, pass = blockIdx.x / grid.tiles;
  const uint32_t slice = pass % grid.slices, batch = pass / grid.slices;
  const int64_t carry = int64_t{batch} * grid.tiles + index;
  const Seat seat(grid, slice, Messages::kWidth, args.shape.width());
  const Messages messages(args, batch, seat.feature);
  const FoldTile<Messages> staged(shared, grid.partition.items);

#pragma unroll 1
  for (int i = threadIdx.x; i < grid.partition.items / 8; i += kThreads) {
    reinterpret_cast<uint4*>(staged.closes)[i] = {};
  }
  Tile tile;
  args.visit_pattern(batch, [&](const auto& pattern) {
    tile = locate_tile(grid.partition, pattern.offsets, index);
    stage_entries<kInFlight>(
        pattern, tile, [&](const Entry& entry) { return messages.stage(entry); },
        [&](int i, const Staged& entry) { staged.entries[i] = entry; });
#pragma unroll 1
    for (int local = threadIdx.x; local <= tile.segments; local += kThreads) {
      const int begin = tile.bound(pattern.offsets, local);
      const int end = tile.bound(pattern.offsets, lesser(local + 1, tile.segments));
      staged.bounds[local] = begin;
      if (begin < end) staged.closes[end - 1] = local + 1;
    }
    if (threadIdx.x == kThreads - 1) {
      const int32_t behind = grid.partition.tiles_behind(pattern.offsets, tile);
      first_is_split = behind > 0;
      if (slice == 0) carries.split(carry) = {static_cast<int32_t>(tile.first_segment), behind};
    }
  });
  __syncthreads();

  T* const out = args.out_row<T>(batch, tile.first_segment) + seat.feature;
  const auto out_row = [&](int local) { return row_at(out, local, args.row_bytes); };
  const uint32_t chunk = round_up(ceil_div(greater(tile.entries, 1), grid.groups), kInFlight);

  // The first segment that a group closes may have begun in an earlier group, so it waits as a head.
  int head_segment = -1;
  if (seat.active) {
    States states = States::identity();
    const int end = lesser<int>((seat.group + 1) * chunk, tile.entries);
#pragma unroll 1
    for (int first = seat.group * chunk; first < end; first += kInFlight) {
      const auto entries = Run<Staged, kInFlight>::load(staged.entries + first);
      typename Messages::Fetched fetched[kInFlight];
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) messages.fetch(entries.at[k], fetched[k]);
      const auto closes = Run<uint32_t, kInFlight / 2>::load(
          reinterpret_cast<const uint32_t*>(staged.closes + first));
      uint32_t closes_any = 0;
#pragma unroll
      for (int k = 0; k < kInFlight / 2; ++k) closes_any |= closes.at[k];
      if (!closes_any) {
#pragma unroll
        for (int k = 0; k < kInFlight; ++k) messages.merge(entries.at[k], fetched[k], states);
        continue;
      }
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) {
        messages.merge(entries.at[k], fetched[k], states);
        const uint32_t closed = k % 2 ? closes.at[k / 2] >> 16 : closes.at[k / 2] & 0xffff;
        if (closed == 0) continue;
        if (head_segment < 0) {
          head_segment = closed - 1;
          heads[threadIdx.x] = states;
        } else {
          store_finished(out_row(closed - 1), states);
        }
        states = States::identity();
      }
    }
    tails[threadIdx.x] = states;
  }
  __syncthreads();
  if (!seat.active) return;

  // The tails that hold part of a segment, up to but not including group `end`.
  const auto merge_tails = [&](int local, int end) {
    States states = States::identity();
#pragma unroll 4
    for (int group = staged.bounds[local] / chunk; group < end; ++group) {
      states.merge(tails[seat.peer(grid, group)]);
    }
    return states;
  };
  const auto emit = [&](int local, const States& states) {
    if (local == 0 && first_is_split) {
      *reinterpret_cast<States*>(carries.head(carry) + seat.feature) = states;
    } else {
      store_finished(out_row(local), states);
    }
  };
  if (head_segment >= 0) {
    States states = merge_tails(head_segment, seat.group);
    states.merge(heads[threadIdx.x]);
    emit(head_segment, states);
  }
  if (seat.group == grid.groups - 1) {
    *reinterpret_cast<States*>(carries.tail(carry) + seat.feature) =
        merge_tails(tile.segments, grid.groups);
  }
#pragma unroll 1
  for (int local = seat.group; local < tile.segments; local += grid.groups) {
    if (staged.bounds[local] >= staged.bounds[local + 1]) emit(local, States::identity());
  }
}

// Each group joins the segment that one tile left split. The whole block shares a very long one.
template <class T, class State, int kWidth>
__global__ void __launch_bounds__(kThreads)
    join_tiles(const FoldArgs args, const FoldGrid grid, const Carries<State> carries) {
  using States = Each<State, kWidth>;
  __shared__ States shares[kThreads];
  __shared__ Split splits[kThreads];

  const Seat seat(grid, blockIdx.x % grid.slices, kWidth, args.shape.width());
  const int64_t first_tile = int64_t{blockIdx.x / grid.slices} * grid.groups;
  const auto tail_of = [&](int64_t tile) {
    return *reinterpret_cast<const States*>(carries.tail(tile) + seat.feature);
  };
  const auto finish = [&](uint32_t tile, const Split& split, States states) {
    states.merge(*reinterpret_cast<const States*>(carries.head(tile) + seat.feature));
    store_finished(args.out_row<T>(tile / grid.tiles, split.segment) + seat.feature, states);
  };
  await_previous_kernel();

  const int64_t own_tile = first_tile + seat.group;
  const Split own = seat.active && own_tile < carries.count() ? carries.split(own_tile) : Split{};
  splits[threadIdx.x] = own;
  const bool is_long = own.tiles_behind > kMaxTilesJoinedAlone;
  if (own.tiles_behind > 0 && !is_long) {
    finish(own_tile, own, merge_range<0>(own_tile - own.tiles_behind, own_tile, tail_of));
  }
  if (!__syncthreads_or(is_long)) return;

  for (int owner = 0; owner < grid.groups; ++owner) {
    const Split split = splits[owner * grid.lanes];
    if (split.tiles_behind <= kMaxTilesJoinedAlone) continue;
    const int64_t tile = first_tile + owner, share = ceil_div(split.tiles_behind, grid.groups);
    const int64_t begin = tile - split.tiles_behind + seat.group * share;
    if (seat.active) shares[threadIdx.x] = merge_range(begin, lesser(begin + share, tile), tail_of);
    __syncthreads();
    if (seat.active && seat.group == 0) {
      const auto share_of = [&](int group) { return shares[seat.peer(grid, group)]; };
      finish(tile, split, merge_range<0>(0, grid.groups, share_of));
    }
    __syncthreads();
  }
}

}  // namespace sparsered::cuda
