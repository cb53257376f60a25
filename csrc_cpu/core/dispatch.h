// Kernels register themselves; this chooses an instruction set at run time, and an op's kernel by name.
#pragma once

#include "args.h"

// 16 is SSE2 on x86-64 and NEON on Arm. On x86-64 the build compiles vector code with 32 and 64 too.
#ifndef SPECOPS_VECTOR_BYTES
#define SPECOPS_VECTOR_BYTES 16
#endif

// Begins the definition of an op's kernel, which gets `args`, and registers it under the op's name.
#define SPECOPS_KERNEL(op)                                                     \
  void op(const Args& args);                                                   \
  static const Registration op##Registration({#op, op, SPECOPS_VECTOR_BYTES}); \
  void op(const Args& args)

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
