# The inner loop. An op's tests have its name in their file's name or in their id.
QUICK := --exitfirst --shrink-steps 50

.PHONY: quick quick-host quick-gpu quick-npu

quick: .venv $(if $(OP),.venv-npu) ## Check the host in about a minute; with OP=tree_layout, that op on every backend
ifdef OP
	@test -f tests/ops/test_$(OP:_=).py || { echo "OP=$(OP): there is no tests/ops/test_$(OP:_=).py"; exit 2; }
	$(SIDE_BY_SIDE) quick-npu quick-gpu quick-host
else
	$(VENV_PYTHON) -m ruff check --quiet .
	OMP_NUM_THREADS=1 $(PYTEST) $(QUICK) tests/ops tests/cpu/test_rare_paths.py $(QUICK_PACKAGE_TESTS) --examples 9
endif

QUICK_PACKAGE_TESTS := $(addprefix tests/package/test_,arguments.py docstrings.py)
OF_OP = $(QUICK) -k $(OP:_=) tests/ops

quick-host:
	$(PYTEST) $(OF_OP) tests/mutants/test_regressions.py $(QUICK_PACKAGE_TESTS) --examples 20

quick-gpu:
	$(GPU_PYTEST) -p tests.gpu.interpreter $(OF_OP) tests/gpu/test_launches.py --examples 2

quick-npu:
ifneq ($(filter $(NPU_PLATFORM),$(NPU_WHEELS)),)
	$(NPU_PYTEST) $(OF_OP) tests/npu/test_launches.py --examples 2 --signatures 1
endif
