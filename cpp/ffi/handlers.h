// XLA FFI handlers, each written once over a back end.
//
// Every array has one leading batch axis, of the result's length or of 1. An optional operand that
// is left out arrives empty. The last result is scratch, of the size that the back end asks for.
#pragma once

#include <initializer_list>
#include <stdexcept>
#include <string>

#include "sparsered/core/arguments.h"
#include "xla/ffi/api/ffi.h"

namespace sparsered::ffi {

using Buffer = xla::ffi::AnyBuffer;
using Result = xla::ffi::Result<Buffer>;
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

inline void* scratch_of(const Buffer& buffer, int64_t bytes) {
  require(static_cast<int64_t>(buffer.size_bytes()) >= bytes, "the scratch is too small");
  return buffer.untyped_data();
}

inline bool is_wide(DataType index, int64_t entries) {
  require(index == DataType::S32 || index == DataType::S64, "indices must be int32 or int64");
  require(index == DataType::S64 || entries <= INT32_MAX, "this many entries need int64 indices");
  return index == DataType::S64;
}

inline DType dtype_of(DataType type) {
  switch (type) {
    case DataType::F16: return DType::kFloat16;
    case DataType::BF16: return DType::kBFloat16;
    case DataType::F32: return DType::kFloat32;
    default: require(type == DataType::F64, "values must be real floats"); return DType::kFloat64;
  }
}

// `gathered` is the dense operand that columns index.
inline ProductArgs product_args(const Buffer& offsets, const Buffer& milestones,
                                const Buffer& columns, const Buffer& order, const Buffer& gathered,
                                const Buffer& out) {
  const ProductShape shape{.batch = extent(out, 0),
                           .segments = extent(offsets, 1) - 1,
                           .entries = extent(columns, 1),
                           .columns = extent(gathered, 1),
                           .heads = extent(gathered, 2),
                           .features = extent(gathered, 3),
                           .dtype = dtype_of(out.element_type())};
  require(shape.segments <= kMaxSegments && shape.columns <= kMaxSegments, "too many nodes");
  require(shape.width() <= kMaxWidth, "too many features");
  const DataType index = offsets.element_type();
  const int64_t num_milestones = ceil_div(shape.segments + shape.entries, kMilestoneSpacing);
  return {shape,
          operand(offsets, index, shape.batch, {shape.segments + 1}),
          operand(milestones, index, shape.batch, {num_milestones}),
          operand(columns, index, shape.batch, {shape.entries}),
          optional_operand(order, index, shape.batch, {shape.entries}),
          is_wide(index, shape.entries),
          static_cast<uint32_t>(shape.width() * storage_bytes(shape.dtype))};
}

template <class Backend>
void fold(const Backend& backend, Buffer offsets, Buffer milestones, Buffer columns, Buffer order,
          Buffer x, Buffer values, Result out, Result scratch) {
  const ProductArgs product = product_args(offsets, milestones, columns, order, x, *out);
  const ProductShape& s = product.shape;
  const DataType type = out->element_type();
  const FoldArgs args{product, operand(x, type, s.batch, {s.columns, s.heads, s.features}),
                      optional_operand(values, type, s.batch, {s.entries, s.heads}),
                      result(*out, type, s.batch, {s.segments, s.heads, s.features})};
  backend.run(args, scratch_of(*scratch, Backend::fold_scratch_bytes(s)));
}

template <class Backend>
void sample(const Backend& backend, Buffer offsets, Buffer milestones, Buffer columns, Buffer order,
            Buffer right, Buffer left, Result out, Result scratch) {
  const ProductArgs product = product_args(offsets, milestones, columns, order, right, *out);
  const ProductShape& s = product.shape;
  const DataType type = out->element_type();
  const SampleArgs args{product, operand(left, type, s.batch, {s.segments, s.heads, s.features}),
                        operand(right, type, s.batch, {s.columns, s.heads, s.features}),
                        result(*out, type, s.batch, {s.entries, s.heads})};
  backend.run(args, scratch_of(*scratch, Backend::sample_scratch_bytes(s)));
}

template <class Backend>
void group(const Backend& backend, Buffer ids, Result offsets, Result order, Result scratch) {
  const DataType index = ids.element_type();
  const GroupShape s{extent(ids, 0), extent(*offsets, 1) - 1, extent(ids, 1),
                     is_wide(index, extent(ids, 1))};
  require(s.segments <= kMaxSegments, "too many segments");
  const GroupArgs args{s, operand(ids, index, s.batch, {s.entries}).data,
                       result(*offsets, index, s.batch, {s.segments + 1}),
                       result(*order, index, s.batch, {s.entries})};
  backend.run(args, scratch_of(*scratch, Backend::group_scratch_bytes(s)));
}

}  // namespace sparsered::ffi
