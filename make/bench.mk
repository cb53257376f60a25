.PHONY: bench

# Rewrites the tables in docs/performance.md and the README's chart. SECTIONS="peers drafts" runs only those.
bench: .venv-peers .venv-peers/engines/vllm-0.33.0/.installed
	$(PEERS_PYTHON) -m pip install -q -c constraints.txt matplotlib
	$(call with_engine,vllm-0.33.0) -m benchmarks $(SECTIONS)
