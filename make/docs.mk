SPHINX := .venv/sphinx

.PHONY: docs

# The manual and the API reference, as build/docs/index.html. A warning fails the build.
docs: .venv $(SPHINX)/.installed ## Build the manual into build/docs
	PYTHONPATH=$(SPHINX) $(VENV_PYTHON) -m sphinx -q --fail-on-warning --fresh-env docs build/docs

$(SPHINX)/.installed: | .venv/.installed
	$(VENV_PYTHON) $(PIP_INSTALL) --upgrade --target $(SPHINX) 'sphinx>=8,<10' 'myst-parser>=4,<6'
	touch $@
