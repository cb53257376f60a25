// Chooses an instruction set at run time, and an op's kernel by name.
#pragma once

#include "args.h"

namespace specops {

struct InstructionSet {
  const char* name;
  void (*run)(std::string_view op, const Args& args);
};

// Those that this processor has, fastest first.
const std::vector<InstructionSet>& instruction_sets();

}  // namespace specops
