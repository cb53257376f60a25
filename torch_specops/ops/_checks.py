"""Checks of dtypes, shapes, devices and plain arguments: all that can be known without reading a tensor."""

from typing import Any

import torch
from torch import Tensor

from torch_specops.limits import (
    MAX_AUTOMATON_ROWS,
    MAX_DRAFTS,
    MAX_INT32,
    MAX_INT64,
    MAX_MARKER,
    MAX_STOP_BYTES,
    MAX_VOCAB,
)
from torch_specops.ops._specs import Spec, spec_in_call

Args = dict[str, Any]
Sizes = dict[str, int]

STOP_STRING_ARGUMENTS = ("stop_bytes", "stop_lengths", "vocab_bytes", "vocab_offsets")
_SYMBOLIC = (torch.SymInt, torch.SymFloat)
# The range of each named dimension that has one.
_RANGES = {"V": (1, MAX_VOCAB), "K": (0, MAX_DRAFTS), "L": (0, MAX_INT32), "bytes": (0, MAX_STOP_BYTES)}
_RANGES |= dict.fromkeys(("start", "end", "ending"), (0, MAX_MARKER))
_RANGES |= {"states": (0, MAX_AUTOMATON_ROWS), "byte": (256, 256)}


def example(value: Any) -> Any:
    """A symbolic value's example (None if it has none), read without adding a guard."""
    return value.node.hint if isinstance(value, _SYMBOLIC) else value


def require_range(name: str, value: float, low: float, high: float) -> None:
    """Refuse a value outside [low, high]. Adds no guard, since the real call checks again."""
    known = example(value)
    if known is not None and not low <= known <= high:
        raise ValueError(f"{name} must be between {low} and {high}, got {known}")


def require_size(name: str, tensor: Tensor, size: int, meaning: str, dim: int = 0) -> None:
    """Refuse a tensor whose dimension `dim` is not `size`."""
    if (same := tensor.shape[dim] == size) is not True:
        torch._check_value(
            same, lambda: f"{name} must have {example(size)} ({meaning}) in dimension {dim}, got {_shape(tensor)}"
        )


def require_together(args: Args, *names: str) -> None:
    missing = [name for name in names if args[name] is None]
    if 0 < len(missing) < len(names):
        raise ValueError(f"{', '.join(names)} come together or not at all; missing: {', '.join(missing)}")


def require_one_of(args: Args, first: str, second: str) -> None:
    if args[first] is None and args[second] is None:
        raise ValueError(f"missing: {first}, or {second} in its place")
    if args[first] is not None and args[second] is not None:
        raise ValueError(f"{first} and {second} say the same thing; pass one of them")


def require_beside(args: Args, needed: str, *names: str) -> None:
    if args[needed] is None and (given := [name for name in names if args[name] is not None]):
        raise ValueError(f"{given[0]} means nothing without {needed}")


def require_device(name: str, tensor: Tensor, first: str, device: torch.device) -> None:
    if tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device} but {first} is on {device}")


def require_tensors(args: Args, name: str, first: str, *leading: str) -> None:
    """Each tensor of the list `name` is on `first`'s device, and begins with the dimensions `leading`."""
    for index, tensor in enumerate(args[name]):
        require_device(f"{name}[{index}]", tensor, first, args[first].device)
        if tensor.dim() < len(leading):
            raise ValueError(f"{name}[{index}] must have shape [{', '.join(leading)}, ...], got {_shape(tensor)}")


def check_tensors(specs: dict[str, Spec], args: Args, first: str) -> Sizes:
    """Check every given tensor against its spec and `first`'s device, and return the size of each named dimension."""
    sizes: Sizes = {}
    sources: dict[str, str] = {}
    device = args[first].device
    for name, declared in specs.items():
        if (tensor := args[name]) is None:
            continue
        spec = spec_in_call(name, declared, args)
        if tensor.dtype not in spec.dtypes:
            allowed = " or ".join(str(dtype).removeprefix("torch.") for dtype in spec.dtypes)
            raise TypeError(f"{name} must be {allowed}, got {tensor.dtype}")
        require_device(name, tensor, first, device)
        if tensor.dim() != len(spec.dims):
            raise ValueError(_wrong_shape(name, tensor, spec))
        for length, (dim, extra) in zip(tensor.shape, spec.dims, strict=True):
            size = length - extra if extra else length
            if dim not in sizes:
                sizes[dim], sources[dim], (low, high) = size, name, _RANGES.get(dim, (0, MAX_INT64))
                if (known := example(size)) is not None and not low <= known <= high:
                    raise ValueError(_wrong_shape(name, tensor, spec, f" with {dim} between {low} and {high}"))
            elif (same := size == sizes[dim]) is not True:
                condition = f" with {dim} = {example(sizes[dim])} (from {sources[dim]})"
                torch._check_value(same, _wrong_shape(name, tensor, spec, condition).__str__)
    return sizes


def _wrong_shape(name: str, tensor: Tensor, spec: Spec, condition: str = "") -> str:
    return f"{name} must have shape {spec}{condition}, got {_shape(tensor)}"


def _shape(tensor: Tensor) -> list[int]:
    return [example(size) for size in tensor.shape]
