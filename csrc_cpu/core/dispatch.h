// Kernels register themselves; this chooses an instruction set at run time, and an op's kernel by name.
#pragma once

#include "args.h"

// 16 is SSE2 on x86-64 and NEON on Arm. On x86-64 the build compiles vector code with 32 and 64 too.
#ifndef SPECOPS_VECTOR_BYTES
#define SPECOPS_VECTOR_BYTES 16
#endif

// Makes the function `op` the kernel of the op with that name.
#define SPECOPS_KERNEL(op) static const Registration op##Registration({#op, op, SPECOPS_VECTOR_BYTES})

namespace specops {

struct Kernel {
  const char* name;
  void (*run)(const Args& args);
  int vector_bytes;
};

struct Registration {
  explicit Registration(Kernel kernel);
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
