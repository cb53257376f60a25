#include "dispatch.h"

namespace specops {

namespace baseline { void run(std::string_view op, const Args& args); }
namespace avx2 { void run(std::string_view op, const Args& args); }
namespace avx512 { void run(std::string_view op, const Args& args); }

const std::vector<InstructionSet>& instruction_sets() {
  static const std::vector<InstructionSet> supported = [] {
    std::vector<InstructionSet> sets;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
      sets.push_back({"avx512", avx512::run});
    }
    // Every processor with these two also has F16C, which older compilers cannot ask for.
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) sets.push_back({"avx2", avx2::run});
    sets.push_back({"sse2", baseline::run});
#elif defined(__aarch64__)
    sets.push_back({"neon", baseline::run});
#else
    sets.push_back({"generic", baseline::run});
#endif
    return sets;
  }();
  return supported;
}

}  // namespace specops
