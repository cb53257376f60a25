"""Finds each op's Ascend launcher and runs it on the tensors' device, with one program for each vector core."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from torch_specops.csrc_npu.device import on_device


def kernel(op: str) -> Callable[[dict[str, Any], torch.device], None]:
    def run(args: dict[str, Any], device: torch.device) -> None:
        with on_device(device, args) as cores:
            _launcher(op)(args, cores)

    return run


@functools.cache
def _launcher(op: str) -> Callable[[dict[str, Any], int], None]:
    # This imports Triton, so it waits until `on_device` has said what is missing.
    from torch_specops.triton_kernels.portable.launch import FLOAT_PARAMETERS, Call, launcher_in

    launcher = launcher_in(op, "torch_specops.csrc_npu", "torch_specops.triton_kernels.portable")

    def launch(args: dict[str, Any], cores: int) -> None:
        # Ascend has no fp64 arithmetic, and each further dtype would be one more kernel to compile.
        floats = {name: args[name].float() for name in (*FLOAT_PARAMETERS, "beam_scores") if args.get(name) is not None}
        launcher(Call(args | floats, cores, cores))

    return launch
