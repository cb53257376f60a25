# The Triton backend, without a GPU. `.venv` has the newest Triton; the oldest supported one goes beside it.
OLDEST_TRITON := .venv/triton-3.6.0
INTERPRETED := -p tests.gpu.interpreter --shrink-steps 20 tests/ops $(addprefix tests/gpu/test_,device.py paths.py launches.py harness.py)
COMPILED := -p tests.gpu.compiler tests/gpu/test_compile.py
GPU_PYTEST := TRITON_CACHE_DIR=.venv/triton-cache $(PYTEST)

.PHONY: test-gpu test-gpu-interpreted test-gpu-compiled test-gpu-offline test-gpu-long

test-gpu: test-gpu-interpreted test-gpu-compiled ## The GPU kernels: interpreted, and compiled without a device

test-gpu-interpreted: .venv
	$(GPU_PYTEST) $(INTERPRETED) --examples 4

test-gpu-compiled: .venv
	$(GPU_PYTEST) $(COMPILED) --examples 8

# With the Triton that the command is written for.
test-gpu-offline: .venv $(OLDEST_TRITON)/.installed
	PYTHONPATH=$(OLDEST_TRITON) $(VENV_PYTHON) -m tests.gpu.offline --tiny

test-gpu-long: test-gpu-offline
	$(GPU_PYTEST) $(INTERPRETED) --examples 20
	$(GPU_PYTEST) $(INTERPRETED) --examples 3 --seed 1 --plain-interpreter
	$(GPU_PYTEST) $(COMPILED) --long
	PYTHONPATH=$(OLDEST_TRITON) $(GPU_PYTEST) $(INTERPRETED) --examples 9 --seed 2
	PYTHONPATH=$(OLDEST_TRITON) $(GPU_PYTEST) $(COMPILED) --long

$(OLDEST_TRITON)/.installed: | .venv/.installed
	$(VENV_PYTHON) $(PIP_INSTALL) --no-deps --upgrade --target $(@D) $(subst -,==,$(notdir $(@D)))
	touch $@
