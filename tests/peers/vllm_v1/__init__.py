"""vLLM 0.32 and 0.33, the last releases with the first model runner."""
