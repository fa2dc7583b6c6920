// Products: each segment adds up its entries' weighted rows.
#include "sparsered/cuda/backend.h"
#include "sparsered/cuda/fold.cuh"
#include "sparsered/cuda/padding.cuh"
#include "sparsered/cuda/scaled_messages.cuh"

namespace sparsered::cuda {
namespace {

// Padding several heads would leave gaps inside a row of the result.
Padding padding_of(const ProductShape& shape) { return {shape, shape.columns, shape.heads == 1}; }

template <class T>
void fold_padded(cudaStream_t stream, FoldArgs args, const Padding& padding, void* scratch) {
  args.x = padding.copy<T>(stream, args.x, args.shape.columns, scratch);
  args.unpadded_width = args.shape.width();
  args.shape = padding.shape(), args.row_bytes = padding.row_bytes();
  launch_rows<ScaledRows<T, kMaxPackBytes / sizeof(T), false>, UnpaddedSumWriter<T>>(
      stream, args, fold_schedule(args.shape, args.order.data != nullptr), scratch);
}

}  // namespace

int64_t Backend::fold_scratch_bytes(const ProductShape& given) {
  const Padding padding = padding_of(given);
  const ProductShape& shape = padding.shape();
  return padding.scratch_bytes() + sum_carries_bytes(shape, fold_schedule(shape, false).partition);
}

int64_t Backend::chunked_fold_scratch_bytes(const ProductShape& shape) {
  return sum_carries_bytes(shape, chunked_fold_schedule(shape).partition);
}

void Backend::run(const FoldArgs& args, const PrepareChunk& prepare, void* scratch) const {
  visit_dtype(args.shape.dtype, [&]<class T>() {
    visit_pack_width<T>(args.shape.features, args.x.data, args.out, [&]<int kWidth>() {
      launch_rows<ScaledRows<T, kWidth, false>, SumWriter<T>>(
          stream, args, chunked_fold_schedule(args.shape), scratch, prepare);
    });
  });
}

void Backend::run(const FoldArgs& args, void* scratch) const {
  const ProductShape& shape = args.shape;
  const Padding padding = padding_of(shape);
  const FoldSchedule schedule = fold_schedule(shape, args.order.data != nullptr);
  visit_dtype(shape.dtype, [&]<class T>() {
    if (padding.is_needed()) return fold_padded<T>(stream, args, padding, scratch);
    if (shape.width() == 1) {
      return launch_scalars<ScaledScalars<T>, SumWriter<T>>(stream, args, schedule, scratch);
    }
    visit_pack_width<T>(shape.features, args.x.data, args.out, [&]<int kWidth>() {
      if (shape.heads > 1) {
        return launch_rows<ScaledRows<T, kWidth, true>, SumWriter<T>>(stream, args, schedule,
                                                                      scratch);
      }
      launch_rows<ScaledRows<T, kWidth, false>, SumWriter<T>>(stream, args, schedule, scratch);
    });
  });
}

}  // namespace sparsered::cuda
