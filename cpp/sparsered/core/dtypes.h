// The types that values are stored in, and the types that they accumulate in.
#pragma once

#include <cstdint>
#include <type_traits>

namespace sparsered {

// Storage only: each back end has its own conversions.
struct Half {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

enum class DType { kFloat16, kBFloat16, kFloat32, kFloat64 };

template <class T>
using Accumulator = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Returns `body.operator()<T>()` for the storage type T that `dtype` names.
template <class Body>
auto visit_dtype(DType dtype, Body body) {
  switch (dtype) {
    case DType::kFloat16: return body.template operator()<Half>();
    case DType::kBFloat16: return body.template operator()<BFloat16>();
    case DType::kFloat32: return body.template operator()<float>();
    default: return body.template operator()<double>();
  }
}

inline int64_t storage_bytes(DType dtype) {
  return visit_dtype(dtype, [&]<class T>() { return sizeof(T); });
}

}  // namespace sparsered
