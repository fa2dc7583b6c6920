// Compiles a kernel once for each instruction set, and picks one at run time.
//
// Kernels are written with the compiler's generic vectors and inlined whole into one entry point a
// target. Code that is not inlined stays at the baseline, so no wide instruction can leak out.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

namespace sparsered::cpu {

struct InstructionSet {
  std::string name;
  int register_bytes;
};

// Widest first.
inline std::vector<InstructionSet> supported_instruction_sets() {
#if defined(__x86_64__)
  std::vector<InstructionSet> sets;
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    sets.push_back({"avx512", 64});
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) sets.push_back({"avx2", 32});
  sets.push_back({"sse2", 16});
  return sets;
#elif defined(__aarch64__)
  return {{"neon", 16}};
#else
  return {{"generic", 16}};
#endif
}

// The widest, unless SPARSERED_SIMD names another.
inline const InstructionSet& instruction_set() {
  static const InstructionSet chosen = [] {
    const char* asked = std::getenv("SPARSERED_SIMD");
    std::string names;
    for (const InstructionSet& set : supported_instruction_sets()) {
      if (!asked || !*asked || set.name == asked) return set;
      names += (names.empty() ? "" : ", ") + set.name;
    }
    throw std::invalid_argument(std::string("SPARSERED_SIMD is '") + asked +
                                "', but this processor runs only: " + names);
  }();
  return chosen;
}

#if defined(__x86_64__)
template <class Kernel>
__attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,fma"),
               flatten)) void run_avx512(const Kernel& kernel) {
  kernel.template run<64>();
}

template <class Kernel>
__attribute__((target("avx2,fma"), flatten)) void run_avx2(const Kernel& kernel) {
  kernel.template run<32>();
}
#endif

// Calls `kernel.run<kRegisterBytes>()`, with no wider registers than `row_bytes` need.
template <class Kernel>
__attribute__((flatten)) void run_vectorized(const Kernel& kernel,
                                             [[maybe_unused]] int64_t row_bytes = 64) {
#if defined(__x86_64__)
  if (instruction_set().register_bytes == 64 && row_bytes > 32) return run_avx512(kernel);
  if (instruction_set().register_bytes >= 32 && row_bytes > 16) return run_avx2(kernel);
#endif
  kernel.template run<16>();
}

}  // namespace sparsered::cpu
