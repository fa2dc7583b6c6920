#pragma once
#include "sparsered/core/arguments.h"
#include "sparsered/core/partition.h"
namespace sparsered::cuda {
inline constexpr int kWarpSize = 32, kThreads = 128, kScalarThreads = 128, kScalarBlocksPerSm = 10;
inline constexpr int kRowsInFlight = 4, kScalarsInFlight = 8, kSamplesInFlight = 4;
inline constexpr int kFoldBlocksPerSm = 9, kSampleBlocksPerSm = 8;
inline constexpr int kMaxTilesJoinedAlone = 16, kMaxScalarsFoldedAlone = 48, kSpreadBelow = 16;
struct FoldSchedule { Partition partition; int64_t slice_features, passes; };
struct SampleSchedule { Partition partition; int64_t slice_features; int log_heads; };
inline FoldSchedule fold_schedule(const ProductShape& s) { return {{s.segments, s.entries, 384}, 256 / storage_bytes(s.dtype), 2}; }
inline SampleSchedule sample_schedule(const ProductShape& s) { return {{s.segments, s.entries, 256}, lesser(128 / storage_bytes(s.dtype), s.features), s.heads > 1 ? 2 : 0}; }
}
