"""Checks of dtypes, shapes, devices and plain arguments: all that can be known without reading a tensor."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Args = dict[str, Any]
Sizes = dict[str, int]

MAX_VOCAB = 2**24
MAX_DRAFTS = 1024
MAX_STOP_BYTES = 1024
MAX_INT32 = 2**31 - 1
MAX_INT64 = 2**63 - 1
_SYMBOLIC = (torch.SymInt, torch.SymFloat)
# The range of each named dimension that has one.
_RANGES = {"V": (1, MAX_VOCAB), "K": (0, MAX_DRAFTS), "L": (0, MAX_INT32), "bytes": (0, MAX_STOP_BYTES)}
# Without the argument on the left, the table's rows are the batch itself.
_TABLE_ROWS = {"slots": "S", "param_slots": "P"}


# Plain tuples, because named ones unpack slowly and every call walks these.
# (axis, name, extra, low, high): the axis must be `name + extra` long, with `name` in [low, high].
Dim = tuple[int, str, int, int, int]
# What a tensor argument must be: one of these dtypes, with these dimensions.
Spec = tuple[tuple[torch.dtype, ...], tuple[Dim, ...]]


def _spec_maker(*dtypes: torch.dtype) -> Callable[[str], Spec]:
    def make(shape: str) -> Spec:
        parts = enumerate(dim.partition("+") for dim in shape.split())
        dims = ((axis, name, int(extra or 0), *_RANGES.get(name, (0, MAX_INT64))) for axis, (name, _, extra) in parts)
        return dtypes, tuple(dims)

    return make


ints = _spec_maker(torch.int32, torch.int64)
floats = _spec_maker(torch.float32, torch.float16, torch.bfloat16)
parameters = _spec_maker(torch.float32, torch.float16, torch.bfloat16, torch.float64)
mask_words = _spec_maker(torch.int32)
raw_bytes = _spec_maker(torch.uint8)

ROWS = {"logits": floats("R V"), "cu_rows": ints("B+1"), "num_prompt_rows": ints("B")}
HISTORY = {"tokens": ints("S L"), "lengths": ints("S"), "slots": ints("B")}
STOP_RULES = {
    "num_generated": ints("P"),
    "min_tokens": ints("P"),
    "max_tokens": ints("P"),
    "stop_ids": ints("P ids"),
    "stop_bytes": raw_bytes("P N bytes"),
    "stop_lengths": ints("P N"),
    "vocab_bytes": raw_bytes("table"),
    "vocab_offsets": ints("T+1"),
    "param_slots": ints("B"),
}
STOP_STRING_ARGUMENTS = ("stop_bytes", "stop_lengths", "vocab_bytes", "vocab_offsets", "tokens", "lengths")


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


def require_together(args: Args, names: tuple[str, ...]) -> None:
    missing = [name for name in names if args[name] is None]
    if 0 < len(missing) < len(names):
        raise ValueError(f"{', '.join(names)} come together or not at all; missing: {', '.join(missing)}")


def wrong_device(name: str, tensor: Tensor, device: torch.device, first: str) -> ValueError:
    return ValueError(f"{name} is on {tensor.device} but {first} is on {device}")


def resolve_specs(specs: dict[str, Spec], absent: tuple[str, ...], flat_drafts: bool) -> dict[str, Spec]:
    """The specs that hold when the `absent` slot maps are not given and drafts are flat or not."""
    renamed = {_TABLE_ROWS[name]: "B" for name in absent}
    resolved = {
        name: (dtypes, tuple((axis, renamed.get(dim, dim), extra, low, high) for axis, dim, extra, low, high in dims))
        for name, (dtypes, dims) in specs.items()
    }
    if flat_drafts:
        resolved["drafts"] = ints("R")
    return resolved


def check_tensors(specs: dict[str, Spec], args: Args, device: torch.device, first: str) -> Sizes:
    """Check every given tensor against its spec, and return the size of each named dimension."""
    sizes: Sizes = {}
    for name, (dtypes, dims) in specs.items():
        tensor = args[name]
        if tensor is None:
            continue
        if tensor.dtype not in dtypes:
            allowed = " or ".join(str(dtype).removeprefix("torch.") for dtype in dtypes)
            raise TypeError(f"{name} must be {allowed}, got {tensor.dtype}")
        if tensor.device != device:
            raise wrong_device(name, tensor, device, first)
        shape = tensor.shape
        if len(shape) != len(dims):
            raise ValueError(f"{name} must have shape {_pattern(dims)}, got {_shape(tensor)}")
        for axis, dim, extra, low, high in dims:
            size = shape[axis] - extra if extra else shape[axis]
            if dim not in sizes:
                sizes[dim] = size
                known = size if type(size) is int else example(size)
                if known is not None and not low <= known <= high:
                    raise ValueError(
                        f"{name} must have shape {_pattern(dims)} with {dim} between {low} and {high}, "
                        f"got {_shape(tensor)}"
                    )
            elif (same := size == sizes[dim]) is not True:
                _require_match(same, name, dim, specs, args, sizes)
    return sizes


def _require_match(same: bool, name: str, dim: str, specs: dict[str, Spec], args: Args, sizes: Sizes) -> None:
    def message() -> str:
        given = (other for other in specs if args[other] is not None)
        source = next(other for other in given if any(dim in own for own in specs[other][1]))
        return (
            f"{name} must have shape {_pattern(specs[name][1])} with {dim} = {example(sizes[dim])} "
            f"(from {source}), got {_shape(args[name])}"
        )

    torch._check_value(same, message)


def _pattern(dims: tuple[Dim, ...]) -> str:
    return "[" + ", ".join(f"{dim}+{extra}" if extra else dim for _, dim, extra, _, _ in dims) + "]"


def _shape(tensor: Tensor) -> list[int]:
    return [example(size) for size in tensor.shape]
