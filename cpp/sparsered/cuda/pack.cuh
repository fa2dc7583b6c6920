// Adjacent features that one lane moves with one instruction, and conversions of stored values.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstring>
#include <tuple>

#include "sparsered/core/dtypes.h"
#include "sparsered/core/portable.h"

namespace sparsered::cuda {

inline constexpr int kMaxPackBytes = 16;

template <class T>
__device__ __forceinline__ Accumulator<T> widen(T stored) {
  if constexpr (std::is_same_v<T, Half>) {
    return __half2float(__ushort_as_half(stored.bits));
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return __uint_as_float(static_cast<uint32_t>(stored.bits) << 16);
  } else {
    return stored;
  }
}

template <class T>
__device__ __forceinline__ T narrow(Accumulator<T> value) {
  if constexpr (std::is_same_v<T, Half>) {
    return {__half_as_ushort(__float2half_rn(value))};
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
  } else {
    return value;
  }
}

// `base` moved down by `row` rows. Two 32-bit factors make this a single instruction.
template <class T>
__device__ __forceinline__ T* row_at(T* base, uint32_t row, uint32_t row_bytes) {
  using Byte = std::conditional_t<std::is_const_v<T>, const char, char>;
  // Or the compiler takes `base` apart and widens `row_bytes`, and both cost work for every row.
  asm volatile("" : "+l"(base), "+r"(row_bytes));
  return reinterpret_cast<T*>(reinterpret_cast<Byte*>(base) + uint64_t{row} * row_bytes);
}

// For data that is read once, and should leave the caches to the gathered rows.
template <class Word>
__device__ __forceinline__ Word load_once_if(bool wanted, const Word* from, Word otherwise) {
  return wanted ? __ldcs(from) : otherwise;
}

// Holds raw words until a value is used, so that loads in flight take few registers.
template <class T, int kWidth>
struct Pack {
  static constexpr int kBytes = sizeof(T) * kWidth;
  static_assert(kBytes <= kMaxPackBytes, "no single instruction moves more");
  using Word = std::tuple_element_t<(kBytes > 2) + (kBytes > 4) + (kBytes > 8),
                                    std::tuple<uint16_t, uint32_t, uint2, uint4>>;
  Word word;

  static __device__ __forceinline__ Pack load(const T* from) {
    return {__ldg(reinterpret_cast<const Word*>(from))};
  }

  template <class ValueAt>
  static __device__ __forceinline__ Pack of(const ValueAt& value_at) {
    T values[kWidth];
#pragma unroll
    for (int i = 0; i < kWidth; ++i) values[i] = narrow<T>(value_at(i));
    Pack pack;
    memcpy(&pack.word, values, kBytes);
    return pack;
  }

  // Results are not read again soon, so they too should leave the caches.
  __device__ __forceinline__ void store(T* to) const { __stcs(reinterpret_cast<Word*>(to), word); }

  __device__ __forceinline__ Accumulator<T> operator[](int i) const {
    if constexpr (std::is_same_v<T, BFloat16> && kWidth > 1) {
      // One instruction a value, where extracting the half and then shifting it takes two.
      uint32_t pairs[kWidth / 2];
      memcpy(pairs, &word, kBytes);
      return __uint_as_float(i % 2 ? pairs[i / 2] & 0xffff0000u : pairs[i / 2] << 16);
    } else {
      T values[kWidth];
      memcpy(values, &word, kBytes);
      return widen(values[i]);
    }
  }
};

// Calls `body.operator()<kWidth>()` with the widest pack that divides `features` and suits the
// alignment of both arrays.
template <class T, int kWidth = kMaxPackBytes / sizeof(T), class Body>
void visit_pack_width(int64_t features, const void* first, const void* second, Body body) {
  if constexpr (kWidth > 1) {
    const auto addresses = reinterpret_cast<uintptr_t>(first) | reinterpret_cast<uintptr_t>(second);
    if (features % kWidth != 0 || addresses % (kWidth * sizeof(T)) != 0) {
      return visit_pack_width<T, kWidth / 2>(features, first, second, body);
    }
  }
  body.template operator()<kWidth>();
}

}  // namespace sparsered::cuda
