// Every choice that suits one GPU better than another, made for an H100. Schedules depend on shapes
// alone, so scratch can be sized without a GPU and a program gives the same bits on every run.
#pragma once

#include <bit>

#include "sparsered/core/attention.h"
#include "sparsered/core/partition.h"

namespace sparsered::cuda {

inline constexpr int kMultiprocessors = 132;
// How much of each cache random reads can count on.
inline constexpr int64_t kL1Bytes = 128 << 10, kL2Bytes = 48 << 20;

// Rows of features take small blocks, and single numbers larger ones.
inline constexpr int kThreads = 128, kScalarThreads = 256;
// More blocks would spill registers, and more loads in flight would cost blocks.
inline constexpr int kFoldBlocksPerSm = 9, kScalarBlocksPerSm = 8, kSampleBlocksPerSm = 8;
inline constexpr int kRowsInFlight = 4, kScalarsInFlight = 4, kSamplesInFlight = 4;

// Large tiles make long runs of equal digits, which are written together. A short sort takes
// smaller ones, since it cannot fill the GPU.
inline constexpr int kSortThreads = 512, kSortBlocksPerSm = 2, kKeysPerThread = 16;
inline constexpr int64_t kMaxShortSort = 1 << 19;

// For kernels that hold `bytes` of states and loads in each thread's registers, beside their
// addresses.
constexpr int blocks_with_room_for(size_t bytes) {
  return lesser<int>(65536 / kThreads / round_up(bytes / 4 + 36, 8), kFoldBlocksPerSm);
}
constexpr int scalar_blocks_per_sm(size_t bytes) {
#if __CUDA_ARCH__ > 800 && __CUDA_ARCH__ < 900 || __CUDA_ARCH__ >= 1100
  if (bytes <= 8) return 1536 / kScalarThreads;  // their multiprocessors hold no more threads
#endif
  return bytes <= 8 ? kScalarBlocksPerSm : bytes <= 32 ? 5 : bytes <= 80 ? 3 : 2;
}
// The features that a lane takes. Where rows stream by and are not gathered, the time goes to
// groups that finish a segment while their warp waits, so larger states get fewer, wider groups.
constexpr int widest_pack(size_t state_bytes, bool streams = false) {
  return state_bytes > 40 ? 1 : state_bytes >= (streams ? 16 : 32) ? 2 : 4;
}

// Past these lengths, a segment is shared among more threads.
inline constexpr int kMaxTilesJoinedAlone = 16, kMaxGroupsJoinedAlone = 16, kMaxScalarsPerLane = 24;

// Larger tiles take shared memory from the L1 cache.
inline constexpr int kMaxTileItems = 1024;

struct FoldSchedule {
  Partition partition;
  int64_t slice_features;
  int64_t passes;  // over the tiles, each for a share of the slices
};

struct SampleSchedule {
  Partition partition;
  int load_features, slice_features, pass_features;  // a group loads the first with one instruction
  int log_heads;                                     // of those that share a block
};

// The elements of a dense row that one block takes.
inline constexpr uint32_t kDenseChunk = 1 << 14;

struct DenseSchedule {
  uint32_t length, chunks;  // of each row
  int log_lanes;
};

struct WeighSchedule {
  uint32_t span_features, spans, blocks;  // the last for each span
  int log_lanes;
};

// The largest tiles whose blocks fill a whole number of waves, when each tile has `copies` blocks.
inline Partition partition_of(const ProductShape& shape, int64_t copies, int blocks_per_sm,
                              int max_items = kMaxTileItems) {
  const int64_t work = (shape.segments + shape.entries) * shape.batch * copies;
  const int64_t wave = kMultiprocessors * blocks_per_sm, waves = ceil_div(work, wave * max_items);
  const int items = ceil_div(work, waves * wave);
  return {shape.segments, shape.entries, round_up(items, kMilestoneSpacing)};
}

inline int64_t gathered_bytes(const ProductShape& shape) {
  return shape.columns * shape.width() * storage_bytes(shape.dtype);
}

// Rows that are no multiple of 16 bytes take up to four times the instructions. Copying `nodes` of
// them first pays where each is gathered often, and the product is long enough to hide a launch.
inline int64_t padded_features(const ProductShape& shape, int64_t nodes) {
  const int64_t element = storage_bytes(shape.dtype), bytes = shape.features * element;
  const bool pays = bytes % 16 != 0 && shape.features > 2 && shape.entries >= 10 * nodes &&
                    shape.batch * shape.entries * shape.width() >= 1 << 23;
  return pays ? round_up(bytes, bytes < 64 ? 16 : 32) / element : shape.features;
}

// A tile's loads go out in whole windows, so a part-filled one costs as much as a full one.
inline Partition scalar_partition(const ProductShape& shape) {
  constexpr int kWindow = kScalarThreads * kScalarsInFlight;
  const int64_t work = (shape.segments + shape.entries) * shape.batch;
  const int64_t per_sm = work / (kMultiprocessors * kWindow);
  const bool can_grow = per_sm >= kScalarBlocksPerSm - 1 && gathered_bytes(shape) < kL1Bytes;
  return {shape.segments, shape.entries,
          per_sm < 2 ? kWindow / 2
          : can_grow ? 2 * kWindow
                     : kWindow};
}

// `permuted` never changes the partition, which sizes the scratch.
inline FoldSchedule fold_schedule(const ProductShape& shape, bool permuted, int64_t least_slice = 1,
                                  int blocks_per_sm = kFoldBlocksPerSm) {
  if (shape.width() == 1) return {scalar_partition(shape), 1, 1};

  // Narrow slices stay in the caches longer, and wide ones cost fewer steps for each segment.
  const int64_t bytes = storage_bytes(shape.dtype), degree = shape.entries / shape.segments;
  const bool narrow = shape.columns * 256 > kL2Bytes || (degree >= 64 && bytes > 2);
  const int64_t slice = greater((narrow ? 128 : 256) / bytes, least_slice),
                slices = ceil_div(shape.width(), slice);

  // A small product needs passes to fill the GPU, and a large one to keep its slice in the L2
  // cache. Each reads the values again, which is slow if they are permuted.
  const int64_t work = (shape.segments + shape.entries) * shape.batch;
  const int64_t to_fill =
      lesser(ceil_div<int64_t>(kMultiprocessors * blocks_per_sm * 384, work), slices);
  const int64_t to_cache =
      gathered_bytes(shape) > kL2Bytes ? ceil_div(slices, permuted ? 4 : 1) : 1;
  const int max_items = degree < 4 ? 256 : degree < 32 ? 640 : kMaxTileItems;
  return {partition_of(shape, to_fill, blocks_per_sm, max_items), slice,
          greater(to_fill, to_cache)};
}

// Each message is read once, and one chunk's tiles must fill the GPU.
inline FoldSchedule chunked_fold_schedule(const ProductShape& shape) {
  const int64_t slice = 256 / storage_bytes(shape.dtype), passes = ceil_div(shape.width(), slice);
  const uint64_t share =
      shape.columns * shape.batch * passes / (kMultiprocessors * kFoldBlocksPerSm);
  const int items = clamp<int64_t>(std::bit_ceil(share), kMilestoneSpacing, kChunkGrain);
  return {{shape.segments, shape.entries, items}, slice, passes};
}

inline FoldSchedule summary_schedule(const SummaryShape& shape, bool permuted) {
  if (!shape.per_entry) return fold_schedule(shape, permuted);
  // Each row is read once, so caches do not matter, and long pieces suit the memory best.
  if (shape.width() == 1) {
    return {partition_of(shape, 1, kScalarBlocksPerSm, 2 * kMaxTileItems), 1, 1};
  }
  constexpr int64_t kSlice = 128;
  const int64_t passes = ceil_div(shape.width(), kSlice);
  return {partition_of(shape, passes, kFoldBlocksPerSm), kSlice, passes};
}

// It gathers two rows for each entry.
inline FoldSchedule pull_schedule(ProductShape shape) {
  shape.columns *= 2;
  if (is_half(shape.dtype)) shape.dtype = DType::kFloat32;
  shape.features = greater<int64_t>(shape.features, 2 / shape.heads);  // it has no scalar kernel
  return fold_schedule(shape, true);
}

template <class T, class Functor>
constexpr int attention_blocks_per_sm(Sweep sweep, bool is_plain, bool is_wide) {
  const int blocks = (sweep == Sweep::kForward ? 7 : 5) + Functor::kIsScalar;
  const bool has_room = Functor::kIsScalar && sweep == Sweep::kBySender && is_plain;
  return blocks + has_room - (sizeof(T) != 4) - is_wide;
}

// Heads are `features` wide here, and no slice is narrower than `least_slice`.
inline FoldSchedule attention_schedule(const AttentionShape& given, int64_t features,
                                       int64_t least_slice) {
  ProductShape shape = given;
  shape.features = features;
  if (given.score == Score::kDot ||
      (given.score == Score::kGatv2 && given.sweep == Sweep::kBySender)) {
    shape.columns *= 2;  // it gathers two rows for each entry
  }
  // Each slice costs a walk and a read of the scores, so slices are narrow only to fill the GPU, or
  // where that keeps most of their rows in the L2 cache.
  const auto fits = [&](int64_t bytes) { return shape.columns * bytes <= kL2Bytes * 3 / 2; };
  const bool is_small = (shape.segments + shape.entries) * shape.batch < 1 << 18;
  const int64_t bytes = is_small                                           ? 256
                        : fits(512) || !fits(128)                          ? 512
                        : fits(256) || shape.entries < 32 * shape.segments ? 256
                                                                           : 128;
  return fold_schedule(shape, false, greater(bytes / storage_bytes(shape.dtype), least_slice),
                       given.sweep == Sweep::kForward ? 7 : 5);
}

inline int log_lanes_for(int64_t packs, int most_lanes) {
  return std::bit_width<uint64_t>(clamp<int64_t>(packs, 1, most_lanes) - 1);
}

// Groups wider than a warp cost barriers, so they are for long rows alone.
inline DenseSchedule dense_schedule(const ProductShape& shape, int pack_width) {
  const uint32_t length = shape.entries / shape.segments;
  const bool is_long =
      length > kDenseChunk / 4 || shape.batch * shape.segments < 16 * kMultiprocessors;
  const int64_t packs = length / pack_width,
                lanes = greater(ceil_div(packs, kScalarsInFlight), lesser<int64_t>(packs, 2));
  return {length, ceil_div(length, kDenseChunk),
          log_lanes_for(lanes, is_long ? kScalarThreads : 32)};
}

inline WeighSchedule weigh_schedule(const WeighArgs& args, int pack_width) {
  const int64_t width = args.shape.width();
  const uint32_t span = args.sums_features() ? args.shape.features : lesser<int64_t>(width, 1024);
  const int log_lanes = log_lanes_for(span / pack_width, 32);
  return {span, ceil_div<uint32_t>(width, span),
          ceil_div<uint32_t>(args.shape.entries, kThreads * kRowsInFlight >> log_lanes), log_lanes};
}

inline SampleSchedule sample_schedule(const ProductShape& shape) {
  // Rows that come from memory are best read in long pieces. Otherwise a second load for each lane
  // pays where arithmetic is the limit: in half precision, at odd widths, and where most loads hit
  // the L1 cache.
  const int bytes = storage_bytes(shape.dtype), features = shape.features;
  const bool from_memory = shape.columns * 128 > kL2Bytes;
  const bool loads_twice =
      from_memory || bytes == 2 || features * bytes % 16 != 0 || shape.columns * 128 < 5 * kL1Bytes;
  const int load = (from_memory ? 256 : 128) / bytes;
  const int pass = gathered_bytes(shape) > kL2Bytes ? 512 / bytes : features;

  const int log_heads = lesser<int>(std::bit_width<uint64_t>(shape.heads - 1), 3);
  const int64_t head_blocks = ceil_div(shape.heads, 1 << log_heads);
  const int max_items =
      lesser(from_memory && features > load ? 512 : kMaxTileItems, 2 * kMaxTileItems >> log_heads);
  return {partition_of(shape, head_blocks, kSampleBlocksPerSm, max_items), lesser(load, features),
          loads_twice ? 2 * load : load, pass, log_heads};
}

}  // namespace sparsered::cuda
