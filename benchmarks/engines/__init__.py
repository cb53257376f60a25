"""What the benchmarks and the peer tests take from engines. Importing this package first makes them safe on a CPU."""

import os

os.environ.update(
    # No usage reports, and nothing bound but loopback.
    VLLM_NO_USAGE_STATS="1",
    DO_NOT_TRACK="1",
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
    # With an empty device list vLLM keeps its Triton kernels, and the interpreter runs them.
    VLLM_TARGET_DEVICE="cpu",
    CUDA_VISIBLE_DEVICES="",
    TRITON_INTERPRET="1",
)
