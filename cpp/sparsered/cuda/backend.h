// The CUDA back end. Calls only enqueue kernels, so CUDA graphs can capture them.
#pragma once

#include <cuda_runtime_api.h>

#include "sparsered/core/arguments.h"

namespace sparsered::cuda {

struct Backend {
  cudaStream_t stream;

  void run(const FoldArgs& args, void* scratch) const;
  void run(const SampleArgs& args, void* scratch) const;
  void run(const GroupArgs& args, void* scratch) const;

  // These need no GPU.
  static int64_t fold_scratch_bytes(const ProductShape& shape);
  static int64_t sample_scratch_bytes(const ProductShape& shape);
  static int64_t group_scratch_bytes(const GroupShape& shape);
};

}  // namespace sparsered::cuda
