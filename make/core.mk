# Two jobs at once, longest first, each on one thread.
JOBS ?= 2
SIDE_BY_SIDE = OMP_NUM_THREADS=1 $(MAKE) --no-print-directory --jobs $(JOBS) $(if $(filter output-sync,$(.FEATURES)),--output-sync)
HOST_TESTS ?= tests/ops tests/mutants tests/cpu tests/compile tests/package tests/integrations

.PHONY: set-up test test-host test-install test-long test-host-long lint

# A stage of its own, or make would start each suite that has something to build last.
set-up:
	$(SIDE_BY_SIDE) .venv/.installed $(SET_UP)
	$(MAKE) --no-print-directory .venv

test: set-up
	$(SIDE_BY_SIDE) test-host test-gpu test-npu test-generate test-install test-sanitized test-neon

test-host: .venv
	$(PYTEST) $(HOST_TESTS)

test-install: .venv
	$(PYTEST) tests/distribution

test-long: .venv
	$(SIDE_BY_SIDE) SANITIZED_EXAMPLES=300 test-npu-long test-gpu-long test-host-long \
		test-torch-oldest test-torch-newest test-generate-oldest test-sanitized test-neon

test-host-long: .venv
	$(PYTEST) tests/ops --long --examples 2000
	$(PYTEST) tests/mutants tests/compile tests/generate tests/distribution tests/package/test_distributed.py --long

lint: .venv lint-cpp
	$(VENV_PYTHON) -m ruff check .
	$(VENV_PYTHON) -m ruff format --check .
	$(VENV_PYTHON) -m mypy
	.venv/bin/lint-imports --no-cache --no-logo
