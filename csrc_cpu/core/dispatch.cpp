#include "dispatch.h"

namespace specops {

namespace baseline { std::vector<Kernel> kernels(); }
namespace avx2 { std::vector<Kernel> kernels(); }
namespace avx512 { std::vector<Kernel> kernels(); }

const std::vector<InstructionSet>& instruction_sets() {
  static const std::vector<InstructionSet> supported = [] {
    std::vector<InstructionSet> sets;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
      sets.push_back({"avx512", avx512::kernels()});
    }
    // Every processor with these two also has F16C, which older compilers cannot ask for.
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) sets.push_back({"avx2", avx2::kernels()});
    sets.push_back({"sse2", baseline::kernels()});
#elif defined(__aarch64__)
    sets.push_back({"neon", baseline::kernels()});
#else
    sets.push_back({"generic", baseline::kernels()});
#endif
    return sets;
  }();
  return supported;
}

}  // namespace specops
