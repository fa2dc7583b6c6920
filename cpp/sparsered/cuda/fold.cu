// Products: each segment adds up its entries' weighted rows.
#include "sparsered/cuda/backend.h"
#include "sparsered/cuda/fold.cuh"
#include "sparsered/cuda/scaled_messages.cuh"

namespace sparsered::cuda {

int64_t Backend::fold_scratch_bytes(const ProductShape& shape) {
  return visit_dtype(shape.dtype, [&]<class T>() {
    return Carries<Sum<Accumulator<T>>>::bytes(shape, fold_schedule(shape, false).partition);
  });
}

void Backend::run(const FoldArgs& args, void* scratch) const {
  const ProductShape& shape = args.shape;
  const FoldSchedule schedule = fold_schedule(shape, args.order.data != nullptr);
  visit_dtype(shape.dtype, [&]<class T>() {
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
