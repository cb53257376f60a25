# Checks against the installed vLLM, SGLang, xgrammar, llguidance and transformers. Not part of `make test`.
PEERS_PYTHON := .venv-peers/bin/python
ENGINES := .venv-peers/engines
VLLM_V1 := vllm-0.32.0 vllm-0.33.0
VLLM_V2 := vllm-0.34.0 vllm-0.35.0
SGLANG := sglang-1.0.1

# `$(call with_engine,vllm-0.33.0) script.py` runs Python with that release importable. Bytecode is always cached,
# because compiling an engine's modules takes longer than its tests.
with_engine = PYTHONPATH=$(ENGINES)/$(1) PYTHONDONTWRITEBYTECODE= $(PEERS_PYTHON)

.PHONY: .venv-peers test-peers test-peers-libraries

.venv-peers: .venv-peers/.linked $(EXTENSION)

.venv-peers/.installed: tests/peers/requirements.txt constraints.txt
	$(PYTHON) -m venv .venv-peers
	$(PEERS_PYTHON) -m pip install -q --no-compile -c constraints.txt -r $<
	touch $@

# The checkout and its entry points, without a second build: the extension that `.venv` built fits any Python.
.venv-peers/.linked: .venv-peers/.installed .venv/.installed pyproject.toml
	echo "$(CURDIR)" > "$$($(PEERS_PYTHON) -c 'import site; print(site.getsitepackages()[0])')/torch_specops.pth"
	$(VENV_PYTHON) setup.py -q egg_info
	touch $@

# Releases of one engine cannot share site-packages, and their own dependencies are GPU builds.
.PRECIOUS: $(ENGINES)/%/.installed
$(ENGINES)/%/.installed: | .venv-peers/.installed
	$(PEERS_PYTHON) -m pip install -q --no-compile --no-deps --only-binary :all: --upgrade --target $(@D) $(subst -,==,$*)
	touch $@

test-peers: test-peers-libraries $(addprefix test-peers-,$(VLLM_V1) $(VLLM_V2) $(SGLANG))

test-peers-libraries: .venv-peers
	$(PEERS_PYTHON) -m pytest -q tests/peers/libraries

$(addprefix test-peers-,$(VLLM_V1)): PEER_TESTS := tests/peers/vllm_v1
$(addprefix test-peers-,$(VLLM_V2)): PEER_TESTS := tests/peers/vllm_v2
test-peers-$(SGLANG): PEER_TESTS := tests/peers/eagle

test-peers-%: .venv-peers $(ENGINES)/%/.installed
	$(call with_engine,$*) -m pytest -q $(PEER_TESTS)
