PYTHON ?= python3
VENV_PYTHON := .venv/bin/python
PYTEST := $(VENV_PYTHON) -m pytest -q
EXTENSION := torch_specops/_C.abi3.so

# pip compiles no bytecode, since most modules are never imported; Python caches it for those that are.
PIP_INSTALL := -m pip install -q --no-compile
export PYTHONDONTWRITEBYTECODE :=

.DEFAULT_GOAL := help
.PHONY: help .venv

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1|\2/p' $(MAKEFILE_LIST) | sort | awk -F '|' '{ printf "  %-15s %s\n", $$1, $$2 }'

.venv: .venv/.installed $(EXTENSION)

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(VENV_PYTHON) $(PIP_INSTALL) -c constraints.txt -e '.[demo,testing,dev]'
	touch $@

$(EXTENSION): setup.py $(wildcard csrc_cpu/*.* csrc_cpu/*/*.*) | .venv/.installed
	$(VENV_PYTHON) setup.py -q build_ext --inplace

# `$(call link_checkout,VENV,extra|extra)` is an editable install without pip's second build: the extension that `.venv`
# built in place serves there too. It leaves the dependencies in VENV/requirements.txt.
define link_checkout
packages=$$($(1)/bin/python -c 'import site; print(site.getsitepackages()[0])') && \
echo "$(CURDIR)" > "$$packages/torch_specops.pth" && \
$(VENV_PYTHON) setup.py -q egg_info --egg-base "$$packages" && \
sed -nE 's/^Requires-Dist: ([^;]*)(; extra == "($(2))")?$$/\1/p' \
	"$$packages/torch_specops.egg-info/PKG-INFO" > $(1)/requirements.txt
endef

test-peers: ## Compare with vLLM, SGLang and others

include $(wildcard make/*.mk)
