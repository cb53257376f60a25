# Two jobs at once, longest first, each on one thread.
JOBS ?= 2
SIDE_BY_SIDE = OMP_NUM_THREADS=1 $(MAKE) --no-print-directory --jobs $(JOBS) $(if $(filter output-sync,$(.FEATURES)),--output-sync)
HOST_TESTS ?= tests/ops tests/mutants tests/cpu tests/compile tests/engine tests/package tests/integrations

.PHONY: format set-up test test-host test-install test-long test-host-long lint

# A stage of its own, or make would start each suite that has something to build last.
set-up: ## Install and build all that `test` needs
	$(SIDE_BY_SIDE) .venv/.installed $(SET_UP)
	$(MAKE) --no-print-directory .venv

test: set-up ## All that CI runs but `lint`; about 20 minutes
	$(SIDE_BY_SIDE) test-host test-gpu test-npu test-generate test-install test-sanitized test-neon

test-host: .venv ## The CPU suite, the mutants, compilation and the examples in the manual
	$(PYTEST) $(HOST_TESTS)

test-install: .venv ## Build a wheel from the sdist, and try it in a fresh environment
	$(PYTEST) tests/distribution

test-long: .venv ## Many more examples, every compile target, and the oldest and newest torch
	$(SIDE_BY_SIDE) SANITIZED_EXAMPLES=300 test-npu-long test-gpu-long test-host-long \
		test-torch-oldest test-torch-newest test-generate-oldest test-sanitized test-neon

test-host-long: .venv
	$(PYTEST) tests/ops --long --examples 2000
	$(PYTEST) tests/mutants tests/compile tests/engine tests/generate tests/distribution tests/package/test_distributed.py --long

lint: .venv lint-cpp ## ruff, strict mypy, the import layers and C++ warnings
	$(VENV_PYTHON) -m ruff check .
	$(VENV_PYTHON) -m ruff format --check .
	$(VENV_PYTHON) -m mypy
	.venv/bin/lint-imports --no-cache --no-logo

format: .venv/.installed ## Sort the imports and format the Python
	$(VENV_PYTHON) -m ruff check --quiet --select I --fix .
	$(VENV_PYTHON) -m ruff format --quiet .
