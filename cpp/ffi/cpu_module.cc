// The extension module _sparsered_native.cpu.
#include <nanobind/ndarray.h>

#include <utility>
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

template <class Index>
GroupShape host_shape(const HostArray<Index>& offsets, int64_t entries) {
  require(offsets.size() > 0 && entries >= 0, "an array has the wrong shape");
  return {1, static_cast<int64_t>(offsets.size()) - 1, entries, sizeof(Index) == 8};
}

// The builders' kernels without XLA, so that a structure made of NumPy arrays compiles nothing.
template <class Index>
void define_host_kernels(nanobind::module_& module) {
  using In = HostArray<const Index>;
  using Out = HostArray<Index>;
  const nanobind::call_guard<nanobind::gil_scoped_release> released;
  // Otherwise nanobind may convert a result, and the kernel would fill a temporary copy.
  const auto in = nanobind::arg();
  const auto out = nanobind::arg().noconvert();
  module.def(
      "group",
      [](const In& ids, const Out& offsets, const Out& order) {
        require(order.size() == ids.size(), "an array has the wrong shape");
        const GroupArgs args{host_shape(offsets, ids.size()), ids.data(), offsets.data(),
                             order.data()};
        std::vector<Index> scratch(cpu::Backend::group_scratch_bytes(args.shape) / sizeof(Index));
        cpu::Backend{}.run(args, scratch.data());
      },
      in, out, out, released);
  module.def(
      "starts",
      [](const In& ids, const Out& offsets) {
        cpu::Backend{}.run(StartsArgs{host_shape(offsets, ids.size()), ids.data(), offsets.data()},
                           nullptr);
      },
      in, out, released);
  module.def(
      "milestones",
      [](const In& offsets, const Out& milestones, int64_t entries) {
        const MilestoneArgs args{host_shape(offsets, entries), offsets.data(), milestones.data()};
        require(std::cmp_equal(milestones.size(), args.count()), "an array has the wrong shape");
        cpu::Backend{}.run(args);
      },
      in, out, in, released);
}

}  // namespace
}  // namespace sparsered::ffi

NB_MODULE(cpu, module) {
  using namespace sparsered;
  ffi::define_module<ffi::Cpu>(module);
  module.attr("simd") = cpu::instruction_set().name;
  module.attr("cuda_build_status") = SPARSERED_CUDA_STATUS;
  ffi::define_host_kernels<int32_t>(module);
  ffi::define_host_kernels<int64_t>(module);
}
