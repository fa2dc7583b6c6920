// An FFI call's arrays and attributes, checked as they are read.
//
// Every array has one leading batch axis, of the result's length or of 1. An optional operand that
// is left out arrives empty. The last result is scratch, of the size that the back end asks for.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <stdexcept>
#include <string>

#include "sparsered/core/arguments.h"
#include "xla/ffi/api/ffi.h"

namespace sparsered::ffi {

using Buffer = xla::ffi::AnyBuffer;
using xla::ffi::DataType;

// The Python layer explains mistakes to users. These checks keep any other caller in bounds.
inline void require(bool condition, const char* what) {
  if (!condition) throw std::invalid_argument(std::string("jax_sparsered: ") + what);
}

inline int64_t extent(const Buffer& buffer, size_t axis) {
  require(axis < buffer.dimensions().size(), "an array has too few axes");
  return buffer.dimensions()[axis];
}

inline Operand operand(const Buffer& buffer, DataType type, int64_t batch,
                       std::initializer_list<int64_t> shape) {
  require(buffer.element_type() == type, "arrays differ in type");
  require(buffer.dimensions().size() == shape.size() + 1, "an array has the wrong rank");
  int64_t size = 1, axis = 0;
  for (const int64_t length : shape) {
    require(length > 0 && extent(buffer, ++axis) == length, "an array has the wrong shape");
    size *= length;
  }
  require(extent(buffer, 0) == 1 || extent(buffer, 0) == batch, "batch sizes differ");
  return {buffer.untyped_data(), extent(buffer, 0) == 1 ? 0 : size};
}

inline Operand optional_operand(const Buffer& buffer, DataType type, int64_t batch,
                                std::initializer_list<int64_t> shape) {
  return buffer.element_count() ? operand(buffer, type, batch, shape) : Operand{};
}

inline void* result(const Buffer& buffer, DataType type, int64_t batch,
                    std::initializer_list<int64_t> shape) {
  require(batch > 0 && extent(buffer, 0) == batch, "a result has the wrong batch size");
  operand(buffer, type, batch, shape);
  return buffer.untyped_data();
}

inline bool is_wide(DataType index, int64_t entries) {
  require(index == DataType::S32 || index == DataType::S64, "indices must be int32 or int64");
  require(index == DataType::S64 || entries <= INT32_MAX, "this many entries need int64 indices");
  return index == DataType::S64;
}

inline DType dtype_of(DataType type) {
  using enum DataType;
  constexpr DataType kTypes[] = {F16, BF16, F32, F64, S32, U32, S64, U64};
  const auto* found = std::ranges::find(kTypes, type);
  require(found != std::end(kTypes), "values have an unsupported type");
  return static_cast<DType>(found - kTypes);
}

inline DataType real(DataType type) {
  require(dtype_of(type) <= DType::kFloat64, "values must be real floats");
  return type;
}

inline DataType accumulator_of(DataType type) {
  return is_half(dtype_of(type)) ? DataType::F32 : type;
}

template <class Enum, size_t kCount>
Enum choice(int64_t number, const char* const (&)[kCount]) {
  require(in_range<int64_t>(number, kCount), "an attribute is out of range");
  return static_cast<Enum>(number);
}

struct Call {
  xla::ffi::RemainingArgs operands;
  xla::ffi::RemainingRets results;
  xla::ffi::Dictionary attributes;

  Buffer in(size_t i) const { return present(operands.get<Buffer>(i)); }
  Buffer out(size_t i) const { return *present(results.get<Buffer>(i)); }

  template <class T = int64_t>
  T attribute(const char* name) const {
    return present(attributes.get<T>(name));
  }

  void* scratch(int64_t bytes) const {
    const Buffer buffer = out(results.size() - 1);
    require(static_cast<int64_t>(buffer.size_bytes()) >= bytes, "the scratch is too small");
    return buffer.untyped_data();
  }

 private:
  template <class T>
  static T present(xla::ffi::ErrorOr<T> found) {
    require(found.has_value(), "an array or an attribute is missing");
    return *found;
  }
};

}  // namespace sparsered::ffi
