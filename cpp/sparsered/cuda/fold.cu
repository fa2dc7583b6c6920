// Chooses and launches the fold engine's kernels.
#include "sparsered/cuda/backend.h"
#include "sparsered/cuda/fold.cuh"
#include "sparsered/cuda/messages.cuh"

namespace sparsered::cuda {
namespace {

template <class T>
__global__ void sort_values(const FoldArgs args, T* sorted) {
  const uint32_t blocks = gridDim.x / args.shape.batch, batch = blockIdx.x / blocks;
  const int64_t first = int64_t{blockIdx.x % blocks} * kSortedPerBlock + threadIdx.x;
  const T* values = args.values.of<T>(batch);
  args.visit_pattern(batch, [&](const auto& pattern) {
    constexpr int kEach = kSortedPerBlock / kThreads;
    const int64_t last = args.shape.entries - 1;
    T loaded[kEach];
#pragma unroll
    for (int k = 0; k < kEach; ++k) {
      loaded[k] = values[pattern.position(lesser(first + k * kThreads, last))];
    }
#pragma unroll
    for (int k = 0; k < kEach; ++k) {
      const int64_t slot = first + k * kThreads;
      if (slot <= last) sorted[batch * args.shape.entries + slot] = loaded[k];
    }
  });
}

int64_t sorted_values_bytes(const ProductShape& shape, const FoldSchedule& schedule) {
  if (!schedule.sorts_values) return 0;
  return round_up(shape.batch * shape.entries * storage_bytes(shape.dtype), 128);
}

template <class T, class State, class Messages>
void launch_fold(cudaStream_t stream, const FoldArgs& args, const FoldSchedule& schedule,
                 const Carries<State>& carries) {
  // Slices are evened out, so that the last one is not nearly empty.
  const int64_t packs = args.shape.width() / Messages::kWidth;
  const int64_t most_lanes = lesser<int64_t>(schedule.slice_features / Messages::kWidth, kThreads);
  const uint32_t slices = ceil_div(packs, most_lanes);
  const uint32_t lanes = packs % most_lanes ? ceil_div(packs, slices) : most_lanes;
  const FoldGrid grid{schedule.partition, static_cast<uint32_t>(schedule.partition.tiles()), slices,
                      lanes, kThreads / lanes};

  const size_t shared_bytes = FoldTile<Messages>::bytes(grid.partition.items);
  Launch{stream, carries.count() * slices, kThreads, shared_bytes}(fold_tiles<T, State, Messages>,
                                                                   args, grid, carries);
  if (grid.tiles == 1) return;
  Launch{stream, ceil_div(carries.count(), grid.groups) * slices, kThreads, 0, /*early=*/true}(
      join_tiles<T, State, Messages::kWidth>, args, grid, carries);
}

}  // namespace

int64_t Backend::fold_scratch_bytes(const ProductShape& shape) {
  const FoldSchedule schedule = fold_schedule(shape);
  return sorted_values_bytes(shape, schedule) + visit_dtype(shape.dtype, [&]<class T>() {
           return Carries<Sum<Accumulator<T>>>(nullptr, shape, schedule.partition).bytes();
         });
}

void Backend::run(const FoldArgs& given, void* scratch) const {
  const ProductShape& shape = given.shape;
  const FoldSchedule schedule = fold_schedule(shape);
  visit_dtype(shape.dtype, [&]<class T>() {
    using State = Sum<Accumulator<T>>;
    const Carries<State> carries(static_cast<char*>(scratch) + sorted_values_bytes(shape, schedule),
                                 shape, schedule.partition);
    FoldArgs args = given;
    if (schedule.sorts_values) {
      Launch{stream, shape.batch * ceil_div(shape.entries, kSortedPerBlock), kThreads}(
          sort_values<T>, given, static_cast<T*>(scratch));
      args.values = {scratch, shape.entries};
      args.order = {};
    }
    if (shape.width() == 1) {
      return launch_fold<T, State, ScaledScalars<T, State>>(stream, args, schedule, carries);
    }
    visit_pack_width<T>(shape.features, args.x.data, args.out, [&]<int kWidth>() {
      if (shape.heads > 1) {
        launch_fold<T, State, ScaledRows<T, kWidth, true>>(stream, args, schedule, carries);
      } else {
        launch_fold<T, State, ScaledRows<T, kWidth, false>>(stream, args, schedule, carries);
      }
    });
  });
}

}  // namespace sparsered::cuda
