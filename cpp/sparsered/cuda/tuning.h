// Every choice that was made by measuring, on an H100. Schedules depend on shapes alone, so scratch
// can be sized without a GPU and a program gives the same bits on every run.
#pragma once

#include "sparsered/core/arguments.h"
#include "sparsered/core/partition.h"

namespace sparsered::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr int kThreads = 128;
inline constexpr int kRowsInFlight = 4, kScalarsInFlight = 8, kSamplesInFlight = 4;
inline constexpr int kFoldBlocksPerSm = 9, kSampleBlocksPerSm = 8;
inline constexpr int kMaxTilesJoinedAlone = 16;
inline constexpr int kSortedPerBlock = 8 * kThreads;

struct FoldSchedule {
  Partition partition;
  int64_t slice_features;
  bool sorts_values;
};

struct SampleSchedule {
  Partition partition;
  int64_t slice_features, step_features;
  int log_heads;
};

inline FoldSchedule fold_schedule(const ProductShape& shape) {
  const int64_t slice = 256 / storage_bytes(shape.dtype);
  return {{shape.segments, shape.entries, shape.width() < 8 ? 1024 : 256}, slice,
          shape.permuted && shape.heads == 1 && shape.width() > slice};
}

inline SampleSchedule sample_schedule(const ProductShape& shape) {
  const int64_t slice = 256 / storage_bytes(shape.dtype);
  return {{shape.segments, shape.entries, 256}, 2 * slice, lesser(slice, shape.features), shape.heads > 1 ? 2 : 0};
}

}  // namespace sparsered::cuda
