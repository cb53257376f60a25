# The host kernels under AddressSanitizer and UBSan, on every instruction set. NEON runs under qemu-user.
CXX_ARM ?= aarch64-linux-gnu-g++
QEMU_ARM ?= qemu-aarch64 -L /usr/aarch64-linux-gnu
WARNINGS := -std=c++17 -fopenmp -Wall -Wextra -Werror
SANITIZE := -O1 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
KERNEL_FILES := $(wildcard csrc_cpu/*.* csrc_cpu/*/*.*)
RUNNER_SOURCES := tests/cpu/runner.cpp csrc_cpu/core/dispatch.cpp $(wildcard csrc_cpu/isa/*.cpp)
SANITIZED_EXAMPLES ?= 12
SANITIZED_SUITE = $(PYTEST) -p tests.cpu.remote tests/ops tests/cpu/test_rare_paths.py --examples $(SANITIZED_EXAMPLES)

SET_UP += build/runner

.PHONY: test-sanitized test-neon lint-cpp

build/runner: $(KERNEL_FILES) tests/cpu/runner.cpp
	mkdir -p build && $(CXX) $(WARNINGS) $(SANITIZE) $(RUNNER_SOURCES) -o $@

build/runner-arm: $(KERNEL_FILES) tests/cpu/runner.cpp
	mkdir -p build && $(CXX_ARM) $(WARNINGS) $(SANITIZE) $(RUNNER_SOURCES) -o $@

test-sanitized: .venv build/runner
	sets=$$(build/runner) && for set in $$sets; do $(SANITIZED_SUITE) --runner "build/runner $$set" || exit; done

ifneq ($(and $(shell command -v $(CXX_ARM)),$(shell command -v $(firstword $(QEMU_ARM)))),)
SET_UP += build/runner-arm

# LeakSanitizer needs ptrace, which qemu-user lacks.
test-neon: .venv build/runner-arm
	ASAN_OPTIONS=detect_leaks=0 $(SANITIZED_SUITE) --runner "$(QEMU_ARM) build/runner-arm neon"
else
test-neon:
	@echo "SKIPPED $@: it needs $(CXX_ARM) and $(firstword $(QEMU_ARM))"
	@test "$(CI)" != true
endif

lint-cpp: .venv
	$(CXX) $(WARNINGS) -fsyntax-only $(RUNNER_SOURCES) csrc_cpu/core/module.cpp -DPy_LIMITED_API=0x030A0000 \
		-isystem "$$($(VENV_PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')"
