# Checks against the installed vLLM, SGLang, xgrammar, llguidance and transformers. Not part of `make test`.
PEERS_PYTHON := .venv-peers/bin/python
ENGINES := .venv-peers/engines
VLLM_V1 := vllm-0.32.0 vllm-0.33.0
VLLM_V2 := vllm-0.34.0 vllm-0.35.0
SGLANG := sglang-1.0.1
ASCEND := vllm_ascend-0.35.0rc1
ASCEND_VLLM := vllm-0.35.0

# `$(call with_engine,vllm-0.33.0) script.py` runs Python with that release importable.
# SGLang looks for ninja on the PATH.
with_engine = PATH="$(CURDIR)/.venv-peers/bin:$$PATH" PYTHONPATH=$(ENGINES)/$(1) $(PEERS_PYTHON)

.PHONY: .venv-peers test-peers test-peers-libraries

.venv-peers: .venv-peers/.linked $(EXTENSION)

.venv-peers/.installed: tests/peers/requirements.txt constraints.txt
	$(PYTHON) -m venv .venv-peers
	$(PEERS_PYTHON) $(PIP_INSTALL) -c constraints.txt -r $<
	touch $@

# The checkout and its entry points, without a second build: the extension that `.venv` built fits any Python.
.venv-peers/.linked: .venv-peers/.installed .venv/.installed pyproject.toml
	echo "$(CURDIR)" > "$$($(PEERS_PYTHON) -c 'import site; print(site.getsitepackages()[0])')/torch_specops.pth"
	$(VENV_PYTHON) setup.py -q egg_info
	touch $@

# Releases of one engine cannot share site-packages, and their own dependencies are GPU builds.
.PRECIOUS: $(ENGINES)/%/.installed
$(ENGINES)/%/.installed: | .venv-peers/.installed
	$(PEERS_PYTHON) $(PIP_INSTALL) --no-deps --only-binary :all: $(WHEEL) --upgrade --target $(@D) $(subst -,==,$*)
	touch $@

# It has a wheel only for Python 3.12, of which the tests import no compiled part.
$(ENGINES)/$(ASCEND)/.installed: WHEEL := --python-version 3.12 --platform manylinux_2_34_x86_64

test-peers: test-peers-libraries $(addprefix test-peers-,$(VLLM_V1) $(VLLM_V2) $(SGLANG) $(ASCEND))

test-peers-libraries: .venv-peers
	$(PEERS_PYTHON) -m pytest -q tests/peers/libraries

$(addprefix test-peers-,$(VLLM_V1)): PEER_TESTS := tests/peers/vllm_v1
$(addprefix test-peers-,$(VLLM_V2)): PEER_TESTS := tests/peers/vllm_v2
test-peers-vllm-0.35.0: PEER_TESTS += tests/peers/vllm_engine
test-peers-$(SGLANG): PEER_TESTS := tests/peers/eagle tests/peers/sglang_engine

# A process for each folder, since each has its own stand-ins for what a CPU lacks.
test-peers-%: .venv-peers $(ENGINES)/%/.installed
	for folder in $(PEER_TESTS); do $(call with_engine,$*) -m pytest -q --exitfirst $$folder || exit; done

# Its own plugins need an NPU.
test-peers-$(ASCEND): .venv-peers $(ENGINES)/$(ASCEND)/.installed $(ENGINES)/$(ASCEND_VLLM)/.installed
	VLLM_PLUGINS=specops $(call with_engine,$(ASCEND_VLLM):$(ENGINES)/$(ASCEND)) -m pytest -q tests/peers/ascend
