// Packs whose storage type is known only at run time, so that one kernel serves three.
#pragma once

#include <initializer_list>

#include "sparsered/core/arguments.h"
#include "sparsered/cuda/pack.cuh"

namespace sparsered::cuda {

template <class Acc, int kWidth>
struct Features {
  Acc at[kWidth];
};

template <class Acc, int kWidth>
struct AnyPack {
  static constexpr bool kMayBeHalf = std::is_same_v<Acc, float>;
  Pack<Acc, kWidth> words;  // of which half precision fills the first half

  static __device__ __forceinline__ uint32_t element_bytes(DType dtype) {
    return kMayBeHalf && is_half(dtype) ? 2 : sizeof(Acc);
  }

  // Reads `kCount` elements, at the pack's start.
  template <int kCount = kWidth>
  __device__ __forceinline__ void load(const char* from, DType dtype) {
    const auto read = [&]<class T>() {
      const auto pack = Pack<T, kCount>::load(reinterpret_cast<const T*>(from));
      if constexpr (sizeof pack == 2) {
        const uint32_t word = pack.word;
        memcpy(&words, &word, sizeof word);
      } else {
        memcpy(&words, &pack, sizeof pack);
      }
    };
    if (kMayBeHalf && is_half(dtype)) return read.template operator()<Half>();
    read.template operator()<Acc>();
  }

  __device__ __forceinline__ Features<Acc, kWidth> widened(DType dtype) const {
    if constexpr (kMayBeHalf) {
      if (is_half(dtype)) return dtype == DType::kFloat16 ? as<Half>() : as<BFloat16>();
    }
    return as<Acc>();
  }

  template <class ValueAt>
  static __device__ __forceinline__ void store(void* array, int64_t index, DType dtype,
                                               const ValueAt& value_at) {
    const auto write = [&]<class T>() {
      Pack<T, kWidth>::of(value_at).store(static_cast<T*>(array) + index);
    };
    if constexpr (kMayBeHalf) {
      if (dtype == DType::kFloat16) return write.template operator()<Half>();
      if (dtype == DType::kBFloat16) return write.template operator()<BFloat16>();
    }
    write.template operator()<Acc>();
  }

 private:
  template <class T>
  __device__ __forceinline__ Features<Acc, kWidth> as() const {
    Pack<T, kWidth> pack;
    memcpy(&pack, &words, sizeof pack);
    Features<Acc, kWidth> features;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) features.at[i] = pack[i];
    return features;
  }
};

// An entry's values for a pack of its features: one for the head, or one each if heads are
// features.
template <class Acc, int kWidth>
struct HeadValues {
  AnyPack<Acc, kWidth> pack;

  __device__ __forceinline__ void load(const char* from, const ProductShape& shape) {
    if (shape.features == 1) return pack.load(from, shape.dtype);
    pack.template load<1>(from, shape.dtype);
  }

  __device__ __forceinline__ Features<Acc, kWidth> widened(const ProductShape& shape) const {
    Features<Acc, kWidth> values = pack.widened(shape.dtype);
#pragma unroll
    for (int i = 1; i < kWidth; ++i)
      values.at[i] = shape.features == 1 ? values.at[i] : values.at[0];
    return values;
  }
};

// The features that a pack may span.
inline int64_t packable_features(const ProductShape& shape) {
  return shape.features == 1 ? shape.heads : shape.features;
}

// Calls `body.operator()<kWidth>()` with 4 where that divides `features` and the arrays are aligned
// for it, and else with 1. Eight-byte types always get 1.
template <class Acc, bool kMayBeWide = true, class Body>
void visit_any_pack_width(int64_t features, std::initializer_list<const void*> arrays, Body body) {
  if constexpr (kMayBeWide && std::is_same_v<Acc, float>) {
    uintptr_t addresses = 0;
    for (const void* array : arrays) addresses |= reinterpret_cast<uintptr_t>(array);
    if (features % 4 == 0 && addresses % kMaxPackBytes == 0) return body.template operator()<4>();
  }
  body.template operator()<1>();
}

}  // namespace sparsered::cuda
