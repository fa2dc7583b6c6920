// Folds messages that are rows of features.
//
// A block stages one tile of the partition in shared memory and deals equal chunks of its entries
// to groups of lanes. For each slice, a group walks its chunk and writes the segments that it
// passes. Segments that cross groups are joined through shared memory, in a fixed order.
//
// `Messages` takes each entry through these steps:
//   read, stage  once, by one thread, into shared memory;
//   fetch        by each lane of a group, for a run of entries at once, to keep loads in flight;
//   merge        into the lane's states, if the entry is present.
#pragma once

#include "sparsered/cuda/fold_grid.cuh"

namespace sparsered::cuda {

// A tile's entries in shared memory, as one chunk for each group. Chunks lie an odd number of runs
// apart, so that a warp's groups read different banks.
template <class Messages>
struct RowTile {
  typename Messages::Staged* entries;
  uint16_t* closes;  // 1 + the segment that an entry is the last of, or 0
  uint32_t size, chunk_size, chunk_stride;

  __device__ RowTile(void* shared, const FoldGrid& grid, uint32_t size)
      : entries(static_cast<typename Messages::Staged*>(shared)),
        closes(reinterpret_cast<uint16_t*>(entries + capacity(grid))),
        size(size),
        chunk_size(round_up(ceil_div(size, grid.groups), kRowsInFlight)),
        chunk_stride(chunk_size | kRowsInFlight) {}

  static SPARSERED_INLINE uint32_t capacity(const FoldGrid& grid) {
    return grid.partition.items + grid.groups * kRowsInFlight;
  }
  static size_t bytes(const FoldGrid& grid) {
    return capacity(grid) * (sizeof(typename Messages::Staged) + sizeof(uint16_t));
  }

  __device__ uint32_t place(uint32_t entry) const {
    return entry + entry / chunk_size * (chunk_stride - chunk_size);
  }
  __device__ Span<int> chunk(int group) const {
    const int begin = group * chunk_stride;
    return {begin, begin + lesser<int>(chunk_size, size - group * chunk_size)};
  }
};

// Merges a chunk's messages into `states`, which `close(segment)` takes at each segment's end.
template <class Messages, class States, class Close>
__device__ __forceinline__ void walk_chunk(const typename Messages::Args& args,
                                           const Messages& messages,
                                           const RowTile<Messages>& staged, Span<int> chunk,
                                           States& states, const Close& close) {
  constexpr int kRun = kRowsInFlight;
#pragma unroll 1
  for (int first = chunk.begin; first < chunk.end; first += kRun) {
    const auto entries = Run<typename Messages::Staged, kRun>::load(staged.entries + first);
    const auto fetched = messages.fetch(args, entries);
    const auto closes =
        Run<uint32_t, kRun / 2>::load(reinterpret_cast<const uint32_t*>(staged.closes + first));
    uint32_t closes_any = 0;
#pragma unroll
    for (int k = 0; k < kRun / 2; ++k) closes_any |= closes.at[k];
    if (!closes_any) {
#pragma unroll
      for (int k = 0; k < kRun; ++k) Messages::merge(entries.at[k], fetched, k, states);
      continue;
    }
#pragma unroll
    for (int k = 0; k < kRun; ++k) {
      Messages::merge(entries.at[k], fetched, k, states);
      const uint32_t closed = k % 2 ? closes.at[k / 2] >> 16 : closes.at[k / 2] & 0xffff;
      if (closed == 0) continue;
      close(closed - 1);
      states = States::identity();
    }
  }
}

// Where long segments cross many groups, joining them one group at a time would leave the block
// idle. So each head first takes in those after it, up to a close, with a reach that doubles.
// Returns that reach. The whole block calls this, and it starts and ends with a barrier.
template <class States>
__device__ __forceinline__ int widen_heads(const FoldGrid& grid, const Seat& seat, bool is_open,
                                           States* heads, int16_t* head_segments) {
  int reach = 1;
  if (__syncthreads_count(is_open) <= kThreads / 2) return reach;
#pragma unroll 1
  for (; reach * kMaxGroupsJoinedAlone < grid.groups; reach *= 2) {
    const int later = seat.group + reach;
    const bool grows = seat.active && later < grid.groups && head_segments[seat.group] < 0;
    const int source = grows ? later : 0, segment = head_segments[source];
    const States next = heads[grows ? seat.peer(grid, later) : threadIdx.x];
    __syncthreads();
    if (grows) heads[threadIdx.x].merge(next);
    if (grows && threadIdx.x == seat.group * grid.lanes) head_segments[seat.group] = segment;
    __syncthreads();
  }
  return reach;
}

template <class Messages, class Writer, class State = typename Writer::State>
__global__ void __launch_bounds__(kThreads, Messages::blocks_per_sm(sizeof(State)))
    fold_rows(const __grid_constant__ typename Messages::Args args, const FoldGrid grid,
              const Carries<State> carries) {
  using States = Each<State, Messages::kWidth>;
  extern __shared__ uint4 shared[];
  // A group's entries up to its first close, and that segment. Without a close: all of them, and
  // -1.
  __shared__ States heads[kThreads];
  __shared__ int16_t head_segments[kThreads];
  // Held here and not in registers, which decide how many blocks share a multiprocessor.
  __shared__ Messages shared_messages;
  __shared__ Tile tile;

  allow_next_kernel();
  const uint32_t index = blockIdx.x % grid.tiles, round = blockIdx.x / grid.tiles;
  const uint32_t pass = round % grid.passes, batch = round / grid.passes;
  const uint32_t carry = batch * grid.tiles + index;

  bool sees_empty = false;
  args.visit_pattern(batch, [&](const auto& pattern) {
    const Tile found = grid.partition.tile(pattern, index);
    const RowTile<Messages> laid(shared, grid, found.entries);
    const Messages messages(args, batch);
    auto slots = found.slots(pattern, threadIdx.x);
    stage_entries<kRowsInFlight, kThreads>(
        pattern, found,
        [&](int64_t position, bool exists) { return messages.read(args, position, exists); },
        [&](int32_t column, const auto& value) { return Messages::stage(args, column, value); },
        [&](int i, const auto& entry) {
          laid.entries[laid.place(i)] = entry;
          laid.closes[laid.place(i)] = 0;
        });
    if (threadIdx.x == 0) {
      shared_messages = messages;
      tile = found;
      if (pass == 0) carries.split(carry) = Split::of(grid.partition, found, slots);
    }
    __syncthreads();
#pragma unroll 1
    for (int local = threadIdx.x; local < found.segments; local += kThreads) {
      const Span span = found.clip(slots);
      slots = found.slots(pattern, local + kThreads);
      if (span.begin < span.end) laid.closes[laid.place(span.end - 1)] = local + 1;
      sees_empty |= span.begin >= span.end;
    }
  });
  const bool has_empty = __syncthreads_or(sees_empty);

  const uint32_t end_slice = lesser((pass + 1) * grid.slices_per_pass, grid.slices);
#pragma unroll 1
  for (uint32_t slice = pass * grid.slices_per_pass;;) {
    const Seat seat(grid, slice, Messages::kWidth, args.shape.width());
    const Writer write(args, batch, tile.first_segment, seat.feature);
    const auto emit = [&](int local, const States& states) {
      if (local == 0) {
        *reinterpret_cast<States*>(carries.head(carry) + seat.feature) = states;
      } else {
        write(local, states);
      }
    };
    // Carries on through the heads from `group` onwards, to the segment's end or the tile's.
    const auto continue_from = [&](int group, int reach, States states) {
#pragma unroll 1
      for (; group < grid.groups; group += reach) {
        states.merge(heads[seat.peer(grid, group)]);
        if (const int local = head_segments[group]; local >= 0) return emit(local, states);
      }
      *reinterpret_cast<States*>(carries.tail(carry) + seat.feature) = states;
      if (tile.segments == 0) emit(0, states);  // the join reads every head
    };

    States states = States::identity();
    int head_segment = -1;
    if (seat.active) {
      const RowTile<Messages> staged(shared, grid, tile.entries);
      walk_chunk(args, shared_messages.from(args, seat.feature), staged, staged.chunk(seat.group),
                 states, [&](int local) {
                   if (head_segment >= 0) return write(local, states);
                   head_segment = local;
                   heads[threadIdx.x] = states;
                 });
      if (head_segment < 0) heads[threadIdx.x] = states;
      if (threadIdx.x == seat.group * grid.lanes) head_segments[seat.group] = head_segment;
    }
    const int reach =
        widen_heads(grid, seat, seat.active && head_segment < 0, heads, head_segments);
    if (seat.active && head_segment >= 0) continue_from(seat.group + 1, reach, states);
    if (seat.active && seat.group == grid.groups - 1) continue_from(0, reach, States::identity());
    if (seat.active && has_empty) {
      args.visit_pattern(batch, [&](const auto& pattern) {
#pragma unroll 1
        for (int local = seat.group; local < tile.segments; local += grid.groups) {
          const Span span = tile.clip(tile.slots(pattern, local));
          if (span.begin >= span.end) emit(local, States::identity());
        }
      });
    }
    if (++slice == end_slice) return;
    __syncthreads();
  }
}

}  // namespace sparsered::cuda
