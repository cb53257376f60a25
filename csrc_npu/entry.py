"""Finds each op's Ascend launcher and runs it on the tensors' device, with one program for each vector core."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch

from torch_specops.csrc_npu.device import on_device

_PORTABLE = (
    "append_tokens_",
    "apply_bad_words_",
    "apply_logit_bias_",
    "check_stop",
    "grammar_invalid_drafts",
    "grammar_reject_drafts",
)
# Ascend has no fp64 arithmetic, and each further dtype would be one more kernel to compile.
_PARAMETERS = ("temperature", "top_p", "min_p", "repetition", "frequency", "presence", "bias", "beam_scores")


def kernel(op: str) -> Callable[[dict[str, Any], torch.device], None]:
    def run(args: dict[str, Any], device: torch.device) -> None:
        with on_device(device, args) as cores:
            _launcher(op)(
                args | {name: args[name].float() for name in _PARAMETERS if args.get(name) is not None}, cores
            )

    return run


@functools.cache
def _launcher(op: str) -> Callable[[dict[str, Any], int], None]:
    package = "triton_kernels.portable" if op in _PORTABLE else "csrc_npu"
    module = importlib.import_module(f"torch_specops.{package}.{op.rstrip('_')}")
    launcher: Callable[[dict[str, Any], int], None] = getattr(module, op)
    return launcher
