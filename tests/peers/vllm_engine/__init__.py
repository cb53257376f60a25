"""vLLM 0.35's official wheel as a whole engine on a CPU."""
