// The extension module _sparsered_native.cpu.
#include <nanobind/ndarray.h>

#include <vector>

#include "ffi/module.h"
#include "sparsered/cpu/backend.h"
#include "sparsered/cpu/dispatch.h"

namespace sparsered::ffi {
namespace {

struct Cpu {
  using Backend = cpu::Backend;
  using Context = xla::ffi::ThreadPool;
  static constexpr bool kReplayable = false;

  static Backend backend(xla::ffi::ThreadPool& pool) {
    return {{pool.num_threads(),
             [&pool](std::function<void()> task) { pool.Schedule(std::move(task)); }}};
  }
};

template <class Index>
using HostArray =
    nanobind::ndarray<Index, nanobind::ndim<1>, nanobind::c_contig, nanobind::device::cpu>;

// The group engine without XLA, so that building a structure from NumPy arrays compiles nothing.
template <class Index>
void group_on_host(HostArray<const Index> ids, HostArray<Index> offsets, HostArray<Index> order) {
  require(offsets.size() > 0 && order.size() == ids.size(), "an array has the wrong shape");
  const GroupShape shape{1, static_cast<int64_t>(offsets.size()) - 1,
                         static_cast<int64_t>(ids.size()), sizeof(Index) == 8};
  const nanobind::gil_scoped_release release;
  std::vector<Index> scratch(cpu::Backend::group_scratch_bytes(shape) / sizeof(Index));
  cpu::Backend{}.run(GroupArgs{shape, ids.data(), offsets.data(), order.data()}, scratch.data());
}

}  // namespace
}  // namespace sparsered::ffi

NB_MODULE(cpu, module) {
  using namespace sparsered;
  ffi::define_module<ffi::Cpu>(module);
  module.attr("simd") = cpu::instruction_set().name;
  module.attr("cuda_build_status") = SPARSERED_CUDA_STATUS;
  module.def("group", ffi::group_on_host<int32_t>);
  module.def("group", ffi::group_on_host<int64_t>);
}
