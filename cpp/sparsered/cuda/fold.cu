// The fold engine: each segment merges its entries' messages. This file picks its kernels.
#include "sparsered/cuda/backend.h"
#include "sparsered/cuda/fold_rows.cuh"
#include "sparsered/cuda/fold_scalars.cuh"
#include "sparsered/cuda/join.cuh"
#include "sparsered/cuda/messages.cuh"

namespace sparsered::cuda {
namespace {

FoldGrid grid_of(const FoldSchedule& schedule, int64_t width, int pack_width) {
  // Slices are evened out, so that the last one is not nearly empty.
  const int64_t packs = width / pack_width;
  const int64_t most_lanes = lesser<int64_t>(schedule.slice_features / pack_width, kThreads);
  FoldGrid grid{schedule.partition, static_cast<uint32_t>(schedule.partition.tiles())};
  grid.slices = ceil_div(packs, most_lanes);
  grid.lanes = ceil_div(packs, grid.slices);
  grid.groups = kThreads / grid.lanes;
  grid.slices_per_pass = ceil_div(grid.slices, schedule.passes);
  grid.passes = ceil_div(grid.slices, grid.slices_per_pass);
  return grid;
}

template <class T, class State, int kWidth, class Kernel>
void fold_and_join(cudaStream_t stream, Kernel kernel, int threads, size_t shared_bytes,
                   const FoldArgs& args, const FoldGrid& grid, void* scratch) {
  const Carries<State> carries(scratch, args.shape, grid.partition);
  Launch{stream, carries.count() * grid.passes, threads, shared_bytes}(kernel, args, grid, carries);
  Launch{stream, ceil_div(carries.count(), grid.groups) * grid.slices, kThreads, 0, /*early=*/true}(
      join_tiles<T, State, kWidth>, args, grid, carries);
}

}  // namespace

int64_t Backend::fold_scratch_bytes(const ProductShape& shape) {
  return visit_dtype(shape.dtype, [&]<class T>() {
    return Carries<Sum<Accumulator<T>>>::bytes(shape, fold_schedule(shape, false).partition);
  });
}

void Backend::run(const FoldArgs& args, void* scratch) const {
  const ProductShape& shape = args.shape;
  const FoldSchedule schedule = fold_schedule(shape, args.order.data != nullptr);
  visit_dtype(shape.dtype, [&]<class T>() {
    using State = Sum<Accumulator<T>>;
    if (shape.width() == 1) {
      return fold_and_join<T, State, 1>(stream, fold_scalars<T, State, ScaledScalars<T, State>>,
                                        kScalarThreads, schedule.partition.items * sizeof(State),
                                        args, grid_of(schedule, 1, 1), scratch);
    }
    const auto run_rows = [&]<class Messages>() {
      const FoldGrid grid = grid_of(schedule, shape.width(), Messages::kWidth);
      fold_and_join<T, State, Messages::kWidth>(stream, fold_rows<T, State, Messages>, kThreads,
                                                RowTile<Messages>::bytes(grid), args, grid,
                                                scratch);
    };
    visit_pack_width<T>(shape.features, args.x.data, args.out, [&]<int kWidth>() {
      if (shape.heads > 1) return run_rows.template operator()<ScaledRows<T, kWidth, true>>();
      run_rows.template operator()<ScaledRows<T, kWidth, false>>();
    });
  });
}

}  // namespace sparsered::cuda
