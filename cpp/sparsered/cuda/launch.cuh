// Kernel launches that report failure by throwing.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "sparsered/core/portable.h"

namespace sparsered::cuda {

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next call would report it again
  std::string message = std::string("CUDA error: ") + cudaGetErrorString(status);
  if (status == cudaErrorNoKernelImageForDevice) {
    message +=
        ". jax_sparsered needs an A100 or later; reinstall it with CMAKE_CUDA_ARCHITECTURES set "
        "for this GPU.";
  }
  throw std::runtime_error(message);
}

// A block gets 48 KiB without asking, of which its kernel's static arrays take up to 21.
inline constexpr size_t kSharedBytesUnasked = 26 << 10;

inline int most_shared_bytes() {
  int device, bytes;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
  return bytes;
}

template <class Kernel>
cudaFuncAttributes attributes_of(Kernel kernel) {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, kernel));
  return attributes;
}

struct Launch {
  cudaStream_t stream;
  int64_t blocks;
  int threads;
  size_t shared_bytes = 0;
  // Start while the previous kernel drains. The kernel must call await_previous_kernel().
  bool early = false;

  template <class... Parameters, class... Arguments>
  void operator()(void (*kernel)(Parameters...), const Arguments&... arguments) const {
    if (blocks > INT32_MAX) {
      throw std::length_error("this call needs more than 2^31 thread blocks; split its batch");
    }
    if (shared_bytes > kSharedBytesUnasked) {
      // Asking for all that is left means that no other thread's launch can lower it.
      const int left = most_shared_bytes() - attributes_of(kernel).sharedSizeBytes;
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, left));
    }
    cudaLaunchAttribute overlap{cudaLaunchAttributeProgrammaticStreamSerialization};
    overlap.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config{dim3(blocks), dim3(threads), shared_bytes, stream, &overlap};
    // Code built for an older architecture has no wait in it, even when it runs on a newer GPU.
    config.numAttrs = early && attributes_of(kernel).ptxVersion >= 90;
    check(cudaLaunchKernelEx(&config, kernel, arguments...));
  }
};

__device__ __forceinline__ void allow_next_kernel() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

__device__ __forceinline__ void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

__device__ __forceinline__ int64_t thread_in_grid() {
  return static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
}

}  // namespace sparsered::cuda
