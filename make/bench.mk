.PHONY: bench

# Rewrites the tables in benchmarks/results/ and the README's chart. SECTIONS="peers drafts" runs only those.
# SPEC_BENCH=path/to/question.jsonl adds the sections that decode its prompts, and TOOL_CALLS=FILE those on tool calls.
# MASKBENCH=DIR adds the one on real schemas.
bench: .venv-peers .venv-peers/engines/vllm-0.33.0/.installed .venv-peers/llama.cpp ## Measure again, and rewrite the tables
	$(PEERS_PYTHON) $(PIP_INSTALL) -c constraints.txt matplotlib
	$(if $(SPEC_BENCH),$(PEERS_PYTHON) $(PIP_INSTALL) -c constraints.txt --no-deps arctic-inference==0.3.0)
	$(call with_engine,vllm-0.33.0) -m benchmarks $(SECTIONS) $(SPEC_BENCH:%=--spec-bench=%) $(TOOL_CALLS:%=--tool-calls=%) \
		$(MASKBENCH:%=--maskbench=%)

.venv-peers/llama.cpp: | .venv-peers/.installed
	micromamba create --yes --quiet --prefix "$(CURDIR)/$@" --override-channels --channel conda-forge 'llama.cpp=9222=cpu*'
