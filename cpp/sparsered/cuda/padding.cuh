// Copies of dense operands whose rows are padded with zeros, so that lanes can load whole packs.
#pragma once

#include "sparsered/core/arguments.h"
#include "sparsered/cuda/launch.cuh"
#include "sparsered/cuda/pack.cuh"
#include "sparsered/cuda/tuning.h"

namespace sparsered::cuda {

// A thread writes one pack.
template <class T>
__global__ void __launch_bounds__(kScalarThreads)
    pad_rows(const T* rows, uint32_t features, uint32_t packs_per_row, int64_t packs, T* padded) {
  constexpr int kWidth = kMaxPackBytes / sizeof(T);
  const int64_t pack = thread_in_grid(), row = pack / packs_per_row;
  if (pack >= packs) return;
  const uint32_t first = (pack - row * packs_per_row) * kWidth;
  const T* const from = rows + row * features + first;
  reinterpret_cast<Pack<T, kWidth>*>(padded)[pack] = Pack<T, kWidth>::of(
      [&](int i) { return first + i < features ? Pack<T, 1>::load(from + i)[0] : 0; });
}

// Operands with `nodes` rows in all.
class Padding {
 public:
  Padding(const ProductShape& given, int64_t nodes, bool is_allowed = true)
      : given_(given), nodes_(nodes), shape_(given) {
    if (is_allowed) shape_.features = padded_features(given, nodes);
  }

  bool is_needed() const { return shape_.features != given_.features; }
  const ProductShape& shape() const { return shape_; }
  int64_t scratch_bytes() const { return is_needed() ? shape_.batch * nodes_ * row_bytes() : 0; }
  uint32_t row_bytes() const { return shape_.width() * storage_bytes(shape_.dtype); }

  // Moves `scratch` past the copy.
  template <class T>
  Operand copy(cudaStream_t stream, const Operand& operand, int64_t nodes, void*& scratch) const {
    const int64_t size = nodes * shape_.width(),
                  all = operand.batch_stride ? shape_.batch * size : size;
    constexpr int kWidth = kMaxPackBytes / sizeof(T);
    T* const padded = static_cast<T*>(scratch);
    Launch{stream, ceil_div(all / kWidth, kScalarThreads), kScalarThreads}(
        pad_rows<T>, operand.of<T>(0), given_.features, shape_.features / kWidth, all / kWidth,
        padded);
    scratch = padded + all;
    return {padded, operand.batch_stride ? size : 0};
  }

 private:
  ProductShape given_;
  int64_t nodes_;
  ProductShape shape_;
};

}  // namespace sparsered::cuda
