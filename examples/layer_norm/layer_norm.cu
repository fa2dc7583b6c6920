// A layer norm as an XLA FFI kernel, built on jax_sparsered's block reduction.
#include <cuda_runtime.h>

#include "sparsered/cuda/block.cuh"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

// One block takes one row. A single reduction gives every thread its mean and variance.
__global__ void normalize_rows(const float* x, float* out, int64_t features, float epsilon) {
  x += blockIdx.x * features, out += blockIdx.x * features;
  auto moments = sparsered::Moments<float>::identity();
  for (int64_t i = threadIdx.x; i < features; i += blockDim.x) moments.merge(moments.lift(x[i]));
  moments = sparsered::cuda::block_reduce(moments);

  const float mean = moments.mean(), scale = rsqrtf(moments.finish() + epsilon);
  for (int64_t i = threadIdx.x; i < features; i += blockDim.x) out[i] = (x[i] - mean) * scale;
}

using Matrix = ffi::Buffer<ffi::F32, 2>;

ffi::Error launch(cudaStream_t stream, Matrix x, ffi::Result<Matrix> out, float epsilon) {
  if (x.element_count() == 0) return ffi::Error::Success();
  normalize_rows<<<x.dimensions()[0], 128, 0, stream>>>(x.typed_data(), out->typed_data(),
                                                        x.dimensions()[1], epsilon);
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? ffi::Error::Success()
                               : ffi::Error::Internal(cudaGetErrorString(status));
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(LayerNorm, launch,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::PlatformStream<cudaStream_t>>()
                                  .Arg<Matrix>()
                                  .Ret<Matrix>()
                                  .Attr<float>("epsilon"));
