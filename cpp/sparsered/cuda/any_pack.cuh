// Packs whose storage type is known only at run time, so that one kernel serves three.
#pragma once

#include <vector>

#include "sparsered/core/arguments.h"
#include "sparsered/cuda/pack.cuh"

namespace sparsered::cuda {

template <class Acc, int kCount>
struct Numbers {
  Acc at[kCount];
};

// Several packs are converted together, so that the choice of type costs one branch for all.
template <class Acc, int kWidth, int kPacks = 1>
struct AnyPacks {
  static constexpr bool kMayBeHalf = std::is_same_v<Acc, float>;
  using Widened = Numbers<Acc, kPacks * kWidth>;
  Pack<Acc, kWidth> words[kPacks];  // of which half precision fills the first half

  static __device__ __forceinline__ uint32_t element_bytes(DType dtype) {
    return kMayBeHalf && is_half(dtype) ? 2 : sizeof(Acc);
  }

  // Reads `kCount` elements to the start of pack `k`.
  template <int kCount = kWidth>
  __device__ __forceinline__ void load(int k, const char* from, DType dtype) {
    const auto read = [&]<class T>() {
      const auto pack = Pack<T, kCount>::load(reinterpret_cast<const T*>(from));
      if constexpr (sizeof pack == 2) {
        const uint32_t word = pack.word;
        memcpy(&words[k], &word, sizeof word);
      } else {
        memcpy(&words[k], &pack, sizeof pack);
      }
    };
    if (kMayBeHalf && is_half(dtype)) return read.template operator()<Half>();
    read.template operator()<Acc>();
  }

  __device__ __forceinline__ Widened widened(DType dtype) const {
    if constexpr (kMayBeHalf) {
      if (is_half(dtype)) return dtype == DType::kFloat16 ? as<Half>() : as<BFloat16>();
    }
    return as<Acc>();
  }

  // The same two for an entry's values: one for a head, or one each where heads are features.
  __device__ __forceinline__ void load_values(int k, const char* from, const ProductShape& shape) {
    if (shape.features == 1) return load(k, from, shape.dtype);
    load<1>(k, from, shape.dtype);
  }

  __device__ __forceinline__ Widened widened_values(const ProductShape& shape) const {
    Widened values = widened(shape.dtype);
#pragma unroll
    for (int i = 0; i < kPacks * kWidth; ++i) {
      values.at[i] = shape.features == 1 ? values.at[i] : values.at[i / kWidth * kWidth];
    }
    return values;
  }

 private:
  template <class T>
  __device__ __forceinline__ Widened as() const {
    Widened numbers;
#pragma unroll
    for (int i = 0; i < kPacks * kWidth; ++i) {
      Pack<T, kWidth> pack;
      memcpy(&pack, &words[i / kWidth], sizeof pack);
      numbers.at[i] = pack[i % kWidth];
    }
    return numbers;
  }
};

template <class Acc, int kWidth>
__device__ __forceinline__ void store_any(void* array, int64_t index, DType dtype,
                                          const Numbers<Acc, kWidth>& numbers) {
  const auto write = [&]<class T>() {
    Pack<T, kWidth>::of([&](int i) { return numbers.at[i]; }).store(static_cast<T*>(array) + index);
  };
  if constexpr (std::is_same_v<Acc, float>) {
    if (dtype == DType::kFloat16) return write.template operator()<Half>();
    if (dtype == DType::kBFloat16) return write.template operator()<BFloat16>();
  }
  write.template operator()<Acc>();
}

// The features that a pack may span.
inline int64_t packable_features(const ProductShape& shape) {
  return shape.features == 1 ? shape.heads : shape.features;
}

// Calls `body.operator()<kWidth>()` with kWide where that divides `features` and the arrays are
// aligned for it, and else with 1. Only float accumulators get more than 1.
template <class Acc, int kWide = 4, class Body>
void visit_any_pack_width(int64_t features, const std::vector<const void*>& arrays, Body body) {
  if constexpr (std::is_same_v<Acc, float>) {
    uintptr_t addresses = 0;
    for (const void* array : arrays) addresses |= reinterpret_cast<uintptr_t>(array);
    if (features % kWide == 0 && addresses % kMaxPackBytes == 0)
      return body.template operator()<kWide>();
  }
  body.template operator()<1>();
}

}  // namespace sparsered::cuda
