# The Ascend kernels, without a device. triton-ascend needs its own environment: both Tritons own the folder triton/.
NPU_PYTHON := .venv-npu/bin/python
NPU_PYTEST := OMP_NUM_THREADS=1 TRITON_CACHE_DIR="$(CURDIR)/.venv-npu/cache" \
	$(NPU_PYTHON) -m pytest -q -p tests.npu.host
NPU_PLATFORM := $(shell $(PYTHON) -c \
	'import platform, sys; print(sys.platform, platform.machine(), "python%d.%d" % sys.version_info[:2], sep="-")')
NPU_WHEELS := $(foreach machine,x86_64 aarch64,$(foreach minor,10 11,linux-$(machine)-python3.$(minor)))

.PHONY: .venv-npu test-npu test-npu-host test-npu-long test-npu-front-end

# The next triton-ascend is built on upstream's 3.6, which `.venv` can hold.
test-npu-front-end: .venv .venv/triton-3.6.0/.installed
	PYTHONPATH=.venv/triton-3.6.0 $(VENV_PYTHON) -m tests.npu.front_end

test-npu: test-npu-host ## The Ascend kernels: run on the host, and compiled without a device
test-npu test-npu-long: test-npu-front-end

SET_UP += .venv/triton-3.6.0/.installed

ifneq ($(filter $(NPU_PLATFORM),$(NPU_WHEELS)),)

SET_UP += .venv-npu/.installed

.venv-npu: .venv-npu/.installed $(EXTENSION)

.venv-npu/.installed: .venv/.installed
	$(PYTHON) -m venv .venv-npu
	$(call link_checkout,.venv-npu,npu-host|testing)
	$(NPU_PYTHON) $(PIP_INSTALL) -c constraints.txt -r .venv-npu/requirements.txt pytest
	touch $@

test-npu-host: .venv-npu
	$(NPU_PYTEST) tests/ops tests/npu --examples 9

test-npu-long: .venv-npu
	$(NPU_PYTEST) tests/ops tests/npu --examples 150 --long

else

.venv-npu test-npu-host test-npu-long:
	@echo "SKIPPED $@: triton-ascend has no wheel for $(NPU_PLATFORM), only for $(NPU_WHEELS)"
	@test "$(CI)" != true

endif
