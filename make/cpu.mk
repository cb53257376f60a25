# The host kernels under AddressSanitizer and UBSan, on every instruction set. NEON runs under qemu-user.
CXX_ARM ?= aarch64-linux-gnu-g++
QEMU_ARM ?= qemu-aarch64 -L /usr/aarch64-linux-gnu
WARNINGS := -std=c++17 -fopenmp -Wall -Wextra -Werror
SANITIZE := -O1 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
KERNEL_FILES := $(wildcard csrc_cpu/*.* csrc_cpu/*/*.*)
RUNNER_SOURCES := tests/cpu/runner.cpp csrc_cpu/core/dispatch.cpp $(foreach bytes,16 32 64,build/kernels$(bytes).cpp)
PYTHON_HEADERS = $(shell $(VENV_PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')
SANITIZED_EXAMPLES ?= 12
SANITIZED_SUITE = $(PYTEST) -p tests.cpu.remote tests/ops tests/cpu/test_rare_paths.py --examples $(SANITIZED_EXAMPLES)

SET_UP += build/runner

.PHONY: test-sanitized test-neon lint-cpp

# One translation unit for each vector size, as in setup.py. Kernels without vector code go only into the first.
build/kernels%.cpp: $(KERNEL_FILES) csrc_cpu
	mkdir -p build && { printf '#if defined(__x86_64__) || $* == 16\n#define SPECOPS_VECTOR_BYTES $*\n'; \
		printf '#include "../%s"\n' $$(grep -l '$(if $(filter 16,$*),,SPECOPS_BEGIN_SIMD)' csrc_cpu/*.cpp); echo '#endif'; } > $@

build/runner: $(RUNNER_SOURCES)
	$(CXX) $(WARNINGS) $(SANITIZE) $(RUNNER_SOURCES) -o $@

build/runner-arm: $(RUNNER_SOURCES)
	$(CXX_ARM) $(WARNINGS) $(SANITIZE) $(RUNNER_SOURCES) -o $@

test-sanitized: .venv build/runner ## The host kernels under ASan and UBSan, on each instruction set
	sets=$$(build/runner) && for set in $$sets; do $(SANITIZED_SUITE) --runner "build/runner $$set" || exit; done

ifneq ($(and $(shell command -v $(CXX_ARM)),$(shell command -v $(firstword $(QEMU_ARM)))),)
SET_UP += build/runner-arm

# LeakSanitizer needs ptrace, which qemu-user lacks.
test-neon: .venv build/runner-arm ## The same as test-sanitized for Arm, under qemu-user
	ASAN_OPTIONS=detect_leaks=0 $(SANITIZED_SUITE) --runner "$(QEMU_ARM) build/runner-arm neon"
else
test-neon:
	@echo "SKIPPED $@: it needs $(CXX_ARM) and $(firstword $(QEMU_ARM))"
	@test "$(CI)" != true
endif

# Each file must compile alone. One is checked again only when it or a header that it includes changes.
lint-cpp: $(KERNEL_FILES:%=build/alone/%.ok)

build/alone/%.ok: % build/alone/std.h.gch | .venv/.installed
	@mkdir -p $(@D) && echo '#include "$<"' | $(CXX) $(WARNINGS) -fsyntax-only -xc++ - -include build/alone/std.h \
		-MMD -MP -MT $@ -MF $(@:.ok=.d) -DPy_LIMITED_API=0x030A0000 -isystem "$(PYTHON_HEADERS)" && touch $@

# The standard headers that every kernel gets through args.h, parsed once.
build/alone/std.h.gch: csrc_cpu/core/args.h csrc_cpu/core/half.h
	mkdir -p $(@D) && grep -h '^#include <' $^ > $(@:.gch=) && $(CXX) $(WARNINGS) -xc++-header $(@:.gch=) -o $@

-include $(wildcard $(KERNEL_FILES:%=build/alone/%.d))
