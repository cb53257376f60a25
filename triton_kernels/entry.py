"""The Triton backend: finds an op's launcher and runs it on the tensors' own device."""

import importlib
from collections.abc import Callable

import torch

try:
    import triton
except ImportError as error:
    raise ImportError("the GPU kernels need Triton 3.6 or newer, which CUDA and ROCm builds of torch bring") from error

from torch_specops.triton_kernels.portable.launch import Args

if tuple(map(int, triton.__version__.split(".")[:2])) < (3, 6):
    raise ImportError(f"the GPU kernels need Triton 3.6 or newer, found {triton.__version__}")


def launcher_of(op: str) -> Callable[[Args], None]:
    module = importlib.import_module(f"torch_specops.triton_kernels.{op.removesuffix('_')}")
    launcher: Callable[[Args], None] = getattr(module, op)
    return launcher


def kernel(op: str) -> Callable[[Args, torch.device], None]:
    launcher = launcher_of(op)

    def run(args: Args, device: torch.device) -> None:
        if device.type == "cpu":
            if not triton.knobs.runtime.interpret:
                raise RuntimeError("SPECOPS_BACKEND=triton runs CPU tensors only with TRITON_INTERPRET=1")
            launcher(args)
        else:
            # Triton launches on the current device, in that device's current stream.
            with torch.cuda.device(device):
                launcher(args)

    return run
