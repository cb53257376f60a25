# The host suite on the two ends of the range of torch that pyproject.toml accepts. `.venv` has a release between them.
TORCH_oldest := 'torch==2.10.*'
TORCH_newest := --upgrade torch
TORCH_ENDS := oldest newest

.PHONY: $(addprefix .venv-torch-,$(TORCH_ENDS)) $(addprefix test-torch-,$(TORCH_ENDS))

# pip runs every time, so that a new release of torch is picked up.
$(addprefix .venv-torch-,$(TORCH_ENDS)): .venv-torch-%: .venv
	test -d $@ || $(PYTHON) -m venv $@
	grep -v '^torch=' constraints.txt > $@/constraints.txt
	$(call link_checkout,$@,demo|testing)
	$@/bin/python $(PIP_INSTALL) -c $@/constraints.txt -r $@/requirements.txt pytest $(TORCH_$*)

$(addprefix test-torch-,$(TORCH_ENDS)): test-torch-%: .venv-torch-%
	$</bin/python -c 'import torch; print("torch", torch.__version__)'
	$</bin/python -m pytest -q $(HOST_TESTS)
