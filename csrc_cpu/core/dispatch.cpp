#include "dispatch.h"

#include <map>

namespace specops {

static std::vector<Kernel>& registered() {
  static std::vector<Kernel> kernels;
  return kernels;
}

Registration::Registration(Kernel kernel) { registered().push_back(kernel); }

// Each op's widest kernel that these vectors can run. An op without vector code has only one.
static std::vector<Kernel> kernels_for(int vector_bytes) {
  std::map<std::string_view, Kernel> widest;
  for (const Kernel& kernel : registered()) {
    Kernel& best = widest[kernel.name];
    if (kernel.vector_bytes <= vector_bytes && kernel.vector_bytes > best.vector_bytes) best = kernel;
  }
  std::vector<Kernel> kernels;
  for (const auto& [name, kernel] : widest) kernels.push_back(kernel);
  return kernels;
}

const std::vector<InstructionSet>& instruction_sets() {
  static const std::vector<InstructionSet> supported = [] {
    std::vector<InstructionSet> sets;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
      sets.push_back({"avx512", kernels_for(64)});
    }
    // Every processor with these two also has F16C, which older compilers cannot ask for.
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) sets.push_back({"avx2", kernels_for(32)});
    sets.push_back({"sse2", kernels_for(16)});
#elif defined(__aarch64__)
    sets.push_back({"neon", kernels_for(16)});
#else
    sets.push_back({"generic", kernels_for(16)});
#endif
    return sets;
  }();
  return supported;
}

}  // namespace specops
