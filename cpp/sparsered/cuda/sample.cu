// The sample engine: each entry gets the dot product of its segment's row and its column's row.
//
// A block stages one tile of the partition. A group of lanes then takes a *run* of consecutive
// entries for one head, and neighbouring groups take neighbouring runs, so they share left rows.
// Wide rows are done a slice at a time. Blocks keep roughly in step, so the slice being gathered
// tends to stay in the L2 cache.
#include "sparsered/cuda/backend.h"
#include "sparsered/cuda/launch.cuh"
#include "sparsered/cuda/pack.cuh"
#include "sparsered/cuda/tile.cuh"

namespace sparsered::cuda {
namespace {

constexpr int kRun = kSamplesInFlight;

struct SampleGrid {
  uint32_t tiles, head_blocks;
};

// Adds up each of `sums` across a group. Each exchange also halves the sums that a lane keeps, so
// it ends with the totals of entries `lane % kRun * kKept` onwards in its first kKept places.
template <int kLanes, class Acc>
__device__ __forceinline__ void reduce_across_lanes(Acc (&sums)[kRun], int lane) {
  constexpr int kSharers = lesser(kLanes, kRun), kKept = kRun / kSharers;
#pragma unroll
  for (int distance = kSharers / 2; distance > 0; distance /= 2) {
    const int half = distance * kKept;
    const bool upper = lane & distance;
#pragma unroll
    for (int k = 0; k < kRun / 2; ++k) {
      if (k >= half) break;
      const Acc kept = upper ? sums[k + half] : sums[k], sent = upper ? sums[k] : sums[k + half];
      sums[k] = kept + __shfl_xor_sync(kWholeWarp, sent, distance);
    }
  }
#pragma unroll
  for (int distance = kRun; distance < kLanes; distance *= 2) {
    sums[0] += __shfl_xor_sync(kWholeWarp, sums[0], distance);
  }
}

// The last segment in [low, high] that starts at or before `entry`. Most often it is `low` itself.
__device__ __forceinline__ int segment_of(const uint16_t* bounds, int low, int high, int entry) {
  for (int probe = low + 1; low < high; probe = (low + high + 1) / 2) {
    if (bounds[probe] <= entry) {
      low = probe;
    } else {
      high = probe - 1;
    }
  }
  return low;
}

// One lane's share of a run's dot products. `left` and `right` point at the lane's pack of row 0.
template <class T, int kWidth, bool kOneSegment>
__device__ __forceinline__ void multiply_run(const T* left, const T* right, uint32_t row_bytes,
                                             const Run<uint16_t, kRun>& segments,
                                             const Run<int32_t, kRun>& columns,
                                             Accumulator<T> (&sums)[kRun]) {
  Pack<T, kWidth> lefts[kRun], rights[kRun];
#pragma unroll
  for (int k = 0; k < kRun; ++k) {
    rights[k] = Pack<T, kWidth>::load(row_at(right, greater(columns.at[k], 0), row_bytes));
    lefts[k] = kOneSegment && k > 0 ? lefts[0]
                                    : Pack<T, kWidth>::load(row_at(left, segments.at[k], row_bytes));
  }
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
#pragma unroll
    for (int k = kRun - 1; k >= 0; --k) sums[k] += lefts[k][i] * rights[k][i];
  }
}

template <class Acc>
struct SampleTile {
  Acc* dots;           // [entry, head within the block]
  int32_t* columns;    // by entry
  uint16_t* segments;  // by entry
  uint16_t* bounds;    // by segment: its first entry

  __device__ SampleTile(void* shared, const SampleSchedule& schedule)
      : dots(static_cast<Acc*>(shared)),
        columns(reinterpret_cast<int32_t*>(dots + (schedule.partition.items << schedule.log_heads))),
        segments(reinterpret_cast<uint16_t*>(columns + schedule.partition.items)),
        bounds(segments + schedule.partition.items) {}

  static size_t bytes(const SampleSchedule& schedule) {
    const int items = schedule.partition.items;
    return items * ((sizeof(Acc) << schedule.log_heads) + sizeof(int32_t)) +
           (2 * items + 1) * sizeof(uint16_t);
  }
};

template <class T, int kWidth, int kLanes>
__global__ void __launch_bounds__(kThreads, kSampleBlocksPerSm)
    sample_tiles(const SampleArgs args, const SampleSchedule schedule,
                 const SampleGrid grid) {
  using Acc = Accumulator<T>;
  extern __shared__ uint4 shared[];
  const SampleTile<Acc> staged(shared, schedule);
  const uint32_t index = blockIdx.x % grid.tiles, pass = blockIdx.x / grid.tiles;
  const uint32_t batch = pass / grid.head_blocks;
  const int first_head = pass % grid.head_blocks << schedule.log_heads;
  const int heads = args.shape.heads, head_mask = (1 << schedule.log_heads) - 1;

  Tile tile;
  args.visit_pattern(batch, [&](const auto& pattern) {
    tile = schedule.partition.tile(pattern, index);
    stage_entries<kRun, kThreads>(
        pattern.in_slot_order(), tile, [](int64_t, bool) { return 0; }, [](int32_t column, int) { return column; },
        [&](int i, int32_t column) { staged.columns[i] = column; });
#pragma unroll 1
    for (int local = threadIdx.x; local <= tile.segments; local += kThreads) {
      staged.bounds[local] = tile.clip(pattern.offsets[tile.first_segment + local]);
    }
  });
  __syncthreads();

  // Slots past the last segment are absent, and read the last left row.
  const int64_t first_row = lesser(tile.first_segment, args.shape.segments - 1);
  const int last_row = lesser<int64_t>(tile.segments, args.shape.segments - 1 - first_row);
  const bool ends_past = tile.first_segment + tile.segments == args.shape.segments;
  const int runs = ceil_div(tile.entries, kRun);
#pragma unroll 1
  for (int run = threadIdx.x; run < runs; run += kThreads) {
    int local = 0;
#pragma unroll 1
    for (int i = run * kRun; i < (run + 1) * kRun; ++i) {
      local = segment_of(staged.bounds, local, tile.segments, i);
      if (ends_past && local == tile.segments) staged.columns[i] = kAbsent;
      staged.segments[i] = lesser(local, last_row);
    }
  }
  __syncthreads();

  constexpr int kKept = kRun / lesser(kLanes, kRun);
  const int group = threadIdx.x / kLanes, lane = threadIdx.x % kLanes;
  const int64_t head_start = lesser(first_head + (group & head_mask), heads - 1) * args.shape.features;
  const int features = args.shape.features;
  const int runs_per_turn = kThreads / kLanes >> schedule.log_heads;
#pragma unroll 1
  for (int slice = 0; slice < features; slice += kLanes * kWidth) {
    const int feature = slice + lane * kWidth;
    const T* const left = args.left.of<T>(batch) + first_row * args.shape.width() + head_start + feature;
    const T* const right = args.right.of<T>(batch) + head_start + feature;
    // Every thread takes as many turns, for the shuffles; a group with no run repeats the last one.
#pragma unroll 1
    for (int turn = 0; turn < runs; turn += runs_per_turn) {
      const int run = turn + (group >> schedule.log_heads), first = lesser(run, runs - 1) * kRun;
      const auto columns = Run<int32_t, kRun>::load(staged.columns + first);
      const auto segments = Run<uint16_t, kRun>::load(staged.segments + first);
      const bool one_segment = __all_sync(kWholeWarp, segments.at[0] == segments.at[kRun - 1]);
      Acc sums[kRun] = {};
      if (feature < features && one_segment) {
        multiply_run<T, kWidth, true>(left, right, args.row_bytes, segments, columns, sums);
      } else if (feature < features) {
        multiply_run<T, kWidth, false>(left, right, args.row_bytes, segments, columns, sums);
      }
      reduce_across_lanes<kLanes>(sums, lane);
      if (run >= runs || lane >= kRun) continue;
#pragma unroll
      for (int k = 0; k < kKept; ++k) {
        Acc& dot = staged.dots[((first + lane * kKept + k) << schedule.log_heads) + (group & head_mask)];
        dot = slice == 0 ? sums[k] : dot + sums[k];
      }
    }
  }
  __syncthreads();

  const int head = first_head + (threadIdx.x & head_mask);
  if (head >= heads) return;
  args.visit_pattern(batch, [&](const auto& pattern) {
    const int stride = kThreads >> schedule.log_heads;
#pragma unroll 2
    for (int i = threadIdx.x >> schedule.log_heads; i < tile.entries; i += stride) {
      const Acc dot = staged.dots[(i << schedule.log_heads) + (threadIdx.x & head_mask)];
      T* const out = args.out_row<T>(batch, pattern.position(tile.first_slot + i));
      out[head] = narrow<T>(staged.columns[i] >= 0 ? dot : 0);
    }
  });
}

// Calls `body.operator()<kLanes>()` with the narrowest compiled group of at least `lanes`.
template <class Body>
void visit_lanes(int64_t lanes, Body body) {
  if (lanes <= 1) return body.template operator()<1>();
  if (lanes <= 4) return body.template operator()<4>();
  if (lanes <= 8) return body.template operator()<8>();
  if (lanes <= 16) return body.template operator()<16>();
  body.template operator()<32>();
}

}  // namespace

void Backend::run(const SampleArgs& args) const {
  const ProductShape& shape = args.shape;
  const SampleSchedule schedule = sample_schedule(shape);
  const SampleGrid grid{static_cast<uint32_t>(schedule.partition.tiles()),
                        static_cast<uint32_t>(ceil_div(shape.heads, 1 << schedule.log_heads))};
  visit_dtype(shape.dtype, [&]<class T>() {
    const Launch launch{stream, shape.batch * grid.head_blocks * grid.tiles, kThreads,
                        SampleTile<Accumulator<T>>::bytes(schedule)};
    visit_pack_width<T>(shape.features, args.left.data, args.right.data, [&]<int kWidth>() {
      const int64_t most_lanes = kThreads >> schedule.log_heads;
      visit_lanes(lesser(ceil_div(schedule.slice_features, kWidth), most_lanes), [&]<int kLanes>() {
        launch(sample_tiles<T, kWidth, kLanes>, args, schedule, grid);
      });
    });
  });
}

}  // namespace sparsered::cuda
