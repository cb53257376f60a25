"""The Triton backend: finds an op's launcher and runs it on the tensors' own device."""

from collections.abc import Callable

import torch

try:
    import triton
except ImportError as error:
    raise ImportError("the GPU kernels need Triton 3.6 or newer, which CUDA and ROCm builds of torch bring") from error

from torch_specops.triton_kernels.launches import GpuCall, Replay
from torch_specops.triton_kernels.portable.launch import Args, launcher_in

if tuple(map(int, triton.__version__.split(".")[:2])) < (3, 6):
    raise ImportError(f"the GPU kernels need Triton 3.6 or newer, found {triton.__version__}")


def launcher_of(op: str) -> Callable[[Args], Replay | None]:
    launcher = launcher_in(op, "torch_specops.triton_kernels", "torch_specops.triton_kernels.portable")

    def launch(args: Args) -> Replay | None:
        launcher(call := GpuCall(args))
        return call.replay()

    return launch


def kernel(op: str) -> Callable[[Args, torch.device], Replay | None]:
    launch = launcher_of(op)

    def run(args: Args, device: torch.device) -> Replay | None:
        if device.type == "cpu":
            if not triton.knobs.runtime.interpret:
                raise RuntimeError("SPECOPS_BACKEND=triton runs CPU tensors only with TRITON_INTERPRET=1")
            return launch(args)
        # Triton launches on the current device, in that device's current stream.
        with torch.cuda.device(device):
            return launch(args)

    return run
