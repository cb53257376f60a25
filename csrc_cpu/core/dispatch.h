// Chooses an instruction set at run time, and an op's kernel by name.
#pragma once

#include "args.h"

namespace specops {

struct Kernel {
  const char* name;
  void (*run)(const Args& args);
};

struct InstructionSet {
  const char* name;
  std::vector<Kernel> kernels;
};

// Those that this processor has, fastest first.
const std::vector<InstructionSet>& instruction_sets();

inline auto kernel_of(const InstructionSet& set, std::string_view op) {
  for (const Kernel& kernel : set.kernels) {
    if (op == kernel.name) return kernel.run;
  }
  throw std::logic_error("there is no host kernel for " + std::string(op));
}

}  // namespace specops
