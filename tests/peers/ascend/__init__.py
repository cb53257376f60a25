"""vllm-ascend 0.35.0rc1 beside vLLM 0.35, on a CPU."""
