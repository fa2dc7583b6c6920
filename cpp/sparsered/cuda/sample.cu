// The sample engine: each entry gets the dot product of its segment's row and its column's row.
//
// A block stages one tile of the partition. A group of lanes then takes a *run* of consecutive
// entries for one head, and neighbouring groups take neighbouring runs, so they share left rows.
// A block does a *slice* of the features at a time, for the L1 cache's sake. Where the gathered
// rows outgrow the L2 cache, launches take the features in *passes*, and sums wait in scratch
// between them.
#include "sparsered/cuda/backend.h"
#include "sparsered/cuda/launch.cuh"
#include "sparsered/cuda/pack.cuh"
#include "sparsered/cuda/padding.cuh"
#include "sparsered/cuda/tile.cuh"

namespace sparsered::cuda {
namespace {

constexpr int kRun = kSamplesInFlight;

template <class Acc>
struct SamplePass {
  uint32_t tiles, head_blocks;
  int begin, end, slice_features;
  Acc* partials;  // [batch, entries, heads], by slot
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

// Adds a lane's share of a run's dot products, for kPacks packs that lie kStride features apart.
// `left` and `right` point at the first of them in row 0.
template <class T, int kWidth, int kPacks, int kStride, bool kOneSegment>
__device__ __forceinline__ void multiply_run(const T* left, const T* right, uint32_t row_bytes,
                                             const Run<uint16_t, kRun>& segments,
                                             const Run<int32_t, kRun>& columns,
                                             Accumulator<T> (&sums)[kRun]) {
  constexpr int kLeftRows = kOneSegment ? 1 : kRun;
  Pack<T, kWidth> lefts[kRun][kPacks], rights[kRun][kPacks];
  const auto load = [&](const T* rows, uint32_t index, Pack<T, kWidth>* packs) {
    const T* const row = row_at(rows, index, row_bytes);
#pragma unroll
    for (int p = 0; p < kPacks; ++p) packs[p] = Pack<T, kWidth>::load(row + p * kStride);
  };
#pragma unroll
  for (int k = 0; k < kRun; ++k) {
    load(right, greater(columns.at[k], 0), rights[k]);
    if (k < kLeftRows) load(left, segments.at[k], lefts[k]);
  }
#pragma unroll
  for (int i = 0; i < kPacks * kWidth; ++i) {
#pragma unroll
    for (int k = kRun - 1; k >= 0; --k) {
      sums[k] += lefts[k % kLeftRows][i / kWidth][i % kWidth] * rights[k][i / kWidth][i % kWidth];
    }
  }
}

// A tile in shared memory, padded with absent entries so that no warp's turn is cut short.
template <class Acc>
struct SampleTile {
  Acc* dots;           // [entry, head within the block]
  int32_t* columns;    // by entry
  uint16_t* segments;  // by entry

  __device__ SampleTile(void* shared, const SampleSchedule& schedule)
      : dots(static_cast<Acc*>(shared)),
        columns(
            reinterpret_cast<int32_t*>(dots + (schedule.partition.items << schedule.log_heads))),
        segments(reinterpret_cast<uint16_t*>(columns + schedule.partition.items)) {}

  static size_t bytes(const SampleSchedule& schedule) {
    return schedule.partition.items *
           ((sizeof(Acc) << schedule.log_heads) + sizeof(int32_t) + sizeof(uint16_t));
  }

  // The whole block calls this, and it ends with a barrier.
  template <class Index>
  __device__ __forceinline__ void stage(const Pattern<Index>& pattern, const Tile& tile,
                                        int64_t all_segments) const {
    uint16_t* const bounds = reinterpret_cast<uint16_t*>(dots);  // which are not yet in use
    const Index own_offset = tile.slots(pattern, threadIdx.x).begin;
    stage_entries<kRun, kThreads>(
        pattern.in_slot_order(), tile, [](int64_t, bool) { return 0; },
        [](int32_t column, int) { return column; },
        [&](int i, int32_t column) { columns[i] = column; });
#pragma unroll 1
    for (int local = threadIdx.x; local <= tile.segments; local += kThreads) {
      bounds[local] = tile.clip(local < kThreads ? own_offset : tile.slots(pattern, local).begin);
    }
    __syncthreads();

    // Slots past the last segment are absent, and read the last left row.
    const bool ends_past = tile.first_segment + tile.segments == all_segments;
    const int present = ends_past ? bounds[tile.segments] : tile.entries;
    const int padded = round_up<uint32_t>(tile.entries, kWarpSize * kRun);
#pragma unroll 1
    for (int first = threadIdx.x * kRun; first < padded; first += kThreads * kRun) {
      Run<uint16_t, kRun> run;
      int local = 0;
#pragma unroll
      for (int k = 0; k < kRun; ++k) {
        run.at[k] = local = segment_of(bounds, local, tile.segments - ends_past, first + k);
        if (first + k >= present) columns[first + k] = kAbsent;
      }
      *reinterpret_cast<Run<uint16_t, kRun>*>(segments + first) = run;
    }
    __syncthreads();
  }
};

// Adds one slice of the features to a tile's dots. `left` and `right` point at the group's head.
template <class T, int kWidth, int kLanes>
__device__ __forceinline__ void sample_slice(const SampleTile<Accumulator<T>>& staged, int entries,
                                             int log_heads, const T* left, const T* right,
                                             uint32_t row_bytes, Span<int> features,
                                             bool is_first) {
  constexpr int kStride = kLanes * kWidth, kKept = kRun / lesser(kLanes, kRun);
  const uint32_t group = threadIdx.x / kLanes, lane = threadIdx.x % kLanes;
  const int feature = features.begin + lane * kWidth;
  const bool has_pack = feature < features.end, has_two = feature + kStride < features.end;
  left += feature, right += feature;

  const int step = kThreads / kLanes * kRun >> log_heads;
  const int end = round_up<uint32_t>(entries, kWarpSize / kLanes * kRun);
  int first = (group >> log_heads) * kRun;
  auto* dots =
      staged.dots + ((first + lane * kKept) << log_heads) + (group & ((1 << log_heads) - 1));
#pragma unroll 1
  for (; first < end; first += step, dots += kThreads / kLanes * kRun) {
    const auto columns = Run<int32_t, kRun>::load(staged.columns + first);
    const auto segments = Run<uint16_t, kRun>::load(staged.segments + first);
    Accumulator<T> sums[kRun] = {};
    const auto multiply = [&]<int kPacks, bool kOneSegment>(int shift) {
      multiply_run<T, kWidth, kPacks, kStride, kOneSegment>(left + shift, right + shift, row_bytes,
                                                            segments, columns, sums);
    };
    if (!__all_sync(kWholeWarp, segments.at[0] == segments.at[kRun - 1])) {
      if (has_pack) multiply.template operator()<1, false>(0);
      if (has_two) multiply.template operator()<1, false>(kStride);
    } else if (has_two) {
      multiply.template operator()<2, true>(0);
    } else if (has_pack) {
      multiply.template operator()<1, true>(0);
    }
    reduce_across_lanes<kLanes>(sums, lane);
    if (lane >= kRun) continue;
#pragma unroll
    for (int k = 0; k < kKept; ++k)
      dots[k << log_heads] = is_first ? sums[k] : dots[k << log_heads] + sums[k];
  }
}

template <class T, int kWidth, int kLanes>
__global__ void __launch_bounds__(kThreads, kSampleBlocksPerSm)
    sample_tiles(const SampleArgs args, const SampleSchedule schedule,
                 const SamplePass<Accumulator<T>> pass) {
  using Acc = Accumulator<T>;
  extern __shared__ uint4 shared[];
  // Held here and not in registers, which decide how many blocks share a multiprocessor.
  __shared__ Tile tile;
  __shared__ const T *left, *right;
  const SampleTile<Acc> staged(shared, schedule);
  const uint32_t index = blockIdx.x % pass.tiles, round = blockIdx.x / pass.tiles;
  const uint32_t batch = round / pass.head_blocks;
  const int first_head = round % pass.head_blocks << schedule.log_heads;
  const int heads = args.shape.heads, head_mask = (1 << schedule.log_heads) - 1;

  args.visit_pattern(batch, [&](const auto& pattern) {
    const Tile found = schedule.partition.tile(pattern, index);
    if (threadIdx.x == 0) {
      const int64_t first_row = lesser(found.first_segment, args.shape.segments - 1);
      tile = found;
      left = args.left.of<T>(batch) + first_row * args.shape.width();
      right = args.right.of<T>(batch);
    }
    staged.stage(pattern, found, args.shape.segments);
  });

  const int own_head = lesser<int>(first_head + (threadIdx.x / kLanes & head_mask), heads - 1);
  const int start = own_head * static_cast<int>(args.shape.features);
#pragma unroll 1
  for (int begin = pass.begin; begin < pass.end; begin += pass.slice_features) {
    const int end = lesser(begin + pass.slice_features, pass.end);
    sample_slice<T, kWidth, kLanes>(staged, tile.entries, schedule.log_heads, left + start,
                                    right + start, args.row_bytes, {begin, end},
                                    begin == pass.begin);
  }
  __syncthreads();

  const int head = first_head + (threadIdx.x & head_mask);
  if (head >= heads) return;
  const int64_t first_slot = tile.first_slot;
  Acc* const partials = pass.partials + (batch * args.shape.entries + first_slot) * heads + head;
  T* const out = args.out_row<T>(batch, 0) + head;
  args.visit_pattern(batch, [&](const auto& pattern) {
    const int stride = kThreads >> schedule.log_heads, entries = tile.entries;
#pragma unroll 2
    for (int i = threadIdx.x >> schedule.log_heads; i < entries; i += stride) {
      Acc dot = staged.dots[(i << schedule.log_heads) + (threadIdx.x & head_mask)];
      Acc* const partial = row_at(partials, i, heads * sizeof(Acc));
      if (pass.begin > 0) dot += __ldcs(partial);
      if (pass.end < args.shape.features) {
        __stcs(partial, dot);
      } else {
        out[pattern.position(first_slot + i) * heads] = narrow<T>(staged.columns[i] >= 0 ? dot : 0);
      }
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

template <class T>
void launch_passes(cudaStream_t stream, const SampleArgs& args, void* scratch) {
  using Acc = Accumulator<T>;
  const ProductShape& shape = args.shape;
  const SampleSchedule schedule = sample_schedule(shape);
  const uint32_t tiles = schedule.partition.tiles();
  const uint32_t head_blocks = ceil_div(shape.heads, 1 << schedule.log_heads);
  const Launch launch{stream, shape.batch * head_blocks * tiles, kThreads,
                      SampleTile<Acc>::bytes(schedule)};
  visit_pack_width<T>(shape.features, args.left.data, args.right.data, [&]<int kWidth>() {
    const int most_lanes = kThreads >> schedule.log_heads;
    visit_lanes(lesser(ceil_div(schedule.load_features, kWidth), most_lanes), [&]<int kLanes>() {
      const int slice = lesser(schedule.slice_features, 2 * kLanes * kWidth);
      for (int begin = 0; begin < shape.features; begin += schedule.pass_features) {
        const int end = lesser<int>(begin + schedule.pass_features, shape.features);
        launch(sample_tiles<T, kWidth, kLanes>, args, schedule,
               SamplePass<Acc>{tiles, head_blocks, begin, end, slice, static_cast<Acc*>(scratch)});
      }
    });
  });
}

Padding padding_of(const ProductShape& shape) { return {shape, shape.segments + shape.columns}; }

}  // namespace

int64_t Backend::sample_scratch_bytes(const ProductShape& given) {
  const Padding padding = padding_of(given);
  const ProductShape& shape = padding.shape();
  const bool has_passes = sample_schedule(shape).pass_features < shape.features;
  const int64_t partials = has_passes ? shape.batch * shape.entries * shape.heads : 0;
  return padding.scratch_bytes() +
         partials * visit_dtype(shape.dtype, [&]<class T>() { return sizeof(Accumulator<T>); });
}

void Backend::run(const SampleArgs& given, void* scratch) const {
  visit_dtype(given.shape.dtype, [&]<class T>() {
    SampleArgs args = given;
    if (const Padding padding = padding_of(args.shape); padding.is_needed()) {
      args.left = padding.copy<T>(stream, args.left, args.shape.segments, scratch);
      args.right = padding.copy<T>(stream, args.right, args.shape.columns, scratch);
      args.shape = padding.shape(), args.row_bytes = padding.row_bytes();
    }
    launch_passes<T>(stream, args, scratch);
  });
}

}  // namespace sparsered::cuda
