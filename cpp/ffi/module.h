// What both extension modules export: their FFI targets, and the scratch that each needs.
//
// A `Platform` names a `Backend`, the FFI `Context` that it is made from by `backend(context)`, and
// whether XLA may replay its calls from a CUDA graph (`kReplayable`).
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include <exception>
#include <map>

#include "ffi/handlers.h"

namespace sparsered::ffi {

// Adds the buffers to `binding` one at a time, and then binds it to `body`.
template <bool kReplayable, int kArguments, int kResults, class Binding, class Body>
auto bind_buffers(Binding&& binding, Body body) {
  if constexpr (kArguments > 0) {
    return bind_buffers<kReplayable, kArguments - 1, kResults>(
        std::move(binding).template Arg<Buffer>(), body);
  } else if constexpr (kResults > 0) {
    return bind_buffers<kReplayable, 0, kResults - 1>(std::move(binding).template Ret<Buffer>(),
                                                      body);
  } else if constexpr (kReplayable) {
    return binding.To(body, {xla::ffi::Traits::kCmdBufferCompatible});
  } else {
    return binding.To(body);
  }
}

template <class Platform, auto kHandler, int kArguments, int kResults>
XLA_FFI_Error* call(XLA_FFI_CallFrame* frame) {
  const auto guarded = [](auto context, auto... buffers) -> xla::ffi::Error {
    try {
      kHandler(Platform::backend(context), buffers...);
      return xla::ffi::Error::Success();
    } catch (const std::exception& error) {
      return xla::ffi::Error::Internal(error.what());
    }
  };
  // Never destroyed, since XLA's threads may outlive this module's statics.
  static auto* const handler = bind_buffers<Platform::kReplayable, kArguments, kResults>(
                                   xla::ffi::Ffi::Bind().Ctx<typename Platform::Context>(), guarded)
                                   .release();
  return handler->Call(frame);
}

// Lets Python call a function of a ProductShape by the shape's fields.
template <int64_t (*kBytes)(const ProductShape&)>
int64_t product_scratch_bytes(int64_t batch, int64_t segments, int64_t entries, int64_t columns,
                              int64_t heads, int64_t features, const std::string& dtype) {
  static const std::map<std::string, DType> dtypes{{"float16", DType::kFloat16},
                                                   {"bfloat16", DType::kBFloat16},
                                                   {"float32", DType::kFloat32},
                                                   {"float64", DType::kFloat64}};
  return kBytes({batch, segments, entries, columns, heads, features, dtypes.at(dtype)});
}

template <class Platform>
void define_module(nanobind::module_& module) {
  using Backend = typename Platform::Backend;
  const auto capsule = [](XLA_FFI_Handler* handler) {
    return nanobind::capsule(reinterpret_cast<void*>(handler));
  };
  nanobind::dict targets;
  targets["fold"] = capsule(call<Platform, fold<Backend>, 6, 2>);
  targets["sample"] = capsule(call<Platform, sample<Backend>, 6, 2>);
  targets["group"] = capsule(call<Platform, group<Backend>, 1, 3>);
  module.attr("targets") = targets;
  module.attr("max_segments") = kMaxSegments;
  module.attr("max_width") = kMaxWidth;
  module.attr("milestone_spacing") = kMilestoneSpacing;

  module.def("fold_scratch_bytes", product_scratch_bytes<Backend::fold_scratch_bytes>);
  module.def("sample_scratch_bytes", product_scratch_bytes<Backend::sample_scratch_bytes>);
  module.def("group_scratch_bytes",
             [](int64_t batch, int64_t segments, int64_t entries, bool wide) {
               return Backend::group_scratch_bytes({batch, segments, entries, wide});
             });
}

}  // namespace sparsered::ffi
