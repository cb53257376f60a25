"""Writes a call as Python source."""

import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_specops.testing.calls import Args

_SHORTEST_RUN = 8


def source_of(args: Args) -> str:
    """An expression that rebuilds the call, given `torch`, `testing`, `inf` and `nan`."""
    return "dict(\n" + "".join(f"    {name}={_expression(value)},\n" for name, value in args.items()) + ")"


def _expression(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_expression, value))}]"
    if not isinstance(value, Tensor):
        return repr(value)
    if value.numel() == 0:
        source = f"torch.empty({tuple(value.shape)}, dtype={value.dtype})"
    else:
        dtype = "" if value.dtype in (torch.int64, torch.float32, torch.bool) else f", dtype={value.dtype}"
        source = f"torch.tensor({_literal(value.tolist(), value.dtype)}{dtype})"
    if value.stride() == torch.empty(value.shape, device="meta").stride() and value.storage_offset() == 0:
        return source
    return f"testing.strided({source}, {value.stride()}, {value.storage_offset()})"


def _literal(values: Any, dtype: torch.dtype) -> str:
    if not isinstance(values, list):
        return _number(values, dtype)
    parts: list[str] = []
    loose: list[str] = []
    for item, run in itertools.groupby(_literal(value, dtype) for value in values):
        count = len(list(run))
        if count < _SHORTEST_RUN:
            loose += [item] * count
        else:
            parts += [f"[{', '.join(loose)}]"] * bool(loose) + [f"[{item}] * {count}"]
            loose = []
    return " + ".join(parts + [f"[{', '.join(loose)}]"] * bool(loose or not parts))


def _number(value: Any, dtype: torch.dtype) -> str:
    """A short decimal that gives the same value in this dtype."""
    if not isinstance(value, float) or not value % 1 > 0 or dtype == torch.float64:
        return repr(value)
    if dtype == torch.bfloat16:
        return repr(float(f"{value:.4g}"))
    return repr(float(str(np.float32(value) if dtype == torch.float32 else np.float16(value))))
