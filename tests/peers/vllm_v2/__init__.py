"""vLLM 0.34 and 0.35, which have only the second model runner."""
