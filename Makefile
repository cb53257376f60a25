PYTHON ?= python3
VENV_PYTHON := .venv/bin/python
PYTEST := $(VENV_PYTHON) -m pytest -q
EXTENSION := torch_specops/_C.abi3.so

.DEFAULT_GOAL := test
.PHONY: .venv

.venv: .venv/.installed $(EXTENSION)

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(VENV_PYTHON) -m pip install -q -c constraints.txt -e '.[demo,testing,dev]'
	touch $@

$(EXTENSION): setup.py $(wildcard csrc_cpu/*.* csrc_cpu/*/*.*) | .venv/.installed
	$(VENV_PYTHON) setup.py -q build_ext --inplace

include $(wildcard make/*.mk)
