// The types that values are stored in, and the types that they accumulate in.
#pragma once

#include <cstdint>
#include <type_traits>

#include "sparsered/core/portable.h"

namespace sparsered {

// Storage only: each back end has its own conversions.
struct Half {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

enum class DType { kFloat16, kBFloat16, kFloat32, kFloat64, kInt32, kUInt32, kInt64, kUInt64 };
inline constexpr const char* kDTypeNames[] = {"float16", "bfloat16", "float32", "float64",
                                              "int32",   "uint32",   "int64",   "uint64"};

template <class T>
using Accumulator = std::conditional_t<sizeof(T) == 2, float, T>;

// Returns `body.operator()<T>()` for the real storage type T that `dtype` names.
template <class Body>
auto visit_dtype(DType dtype, Body body) {
  switch (dtype) {
    case DType::kFloat16: return body.template operator()<Half>();
    case DType::kBFloat16: return body.template operator()<BFloat16>();
    case DType::kFloat32: return body.template operator()<float>();
    default: return body.template operator()<double>();
  }
}

// The same for the type that any `dtype` accumulates in.
template <class Body>
auto visit_accumulator(DType dtype, Body body) {
  switch (dtype) {
    case DType::kInt32: return body.template operator()<int32_t>();
    case DType::kUInt32: return body.template operator()<uint32_t>();
    case DType::kInt64: return body.template operator()<int64_t>();
    case DType::kUInt64: return body.template operator()<uint64_t>();
    default:
      return visit_dtype(dtype,
                         [&]<class T>() { return body.template operator()<Accumulator<T>>(); });
  }
}

SPARSERED_INLINE bool is_half(DType dtype) { return dtype <= DType::kBFloat16; }

SPARSERED_INLINE int64_t storage_bytes(DType dtype) {
  return is_half(dtype) ? 2 : dtype == DType::kFloat64 || dtype >= DType::kInt64 ? 8 : 4;
}

}  // namespace sparsered
