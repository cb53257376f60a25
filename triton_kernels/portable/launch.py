"""Binds an op's arguments to a kernel's parameters by name.

For a tensor `x`, a kernel may declare:

    x          its pointer. The last dimension always has unit stride; any other layout is copied first.
    x_stride   the stride of dimension 0, in units of that pointer, and `x_stride1` that of dimension 1.
    x_step     0 if x is None. Otherwise 1, or 2 for int64, which then arrives as pairs of int32 words.

So one compiled kernel serves every mix of int32, int64 and absent arguments that have a step; `values.py` reads them.
Without a step, a tensor keeps its own dtype and None is a compile-time constant.
"""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any

import torch
import triton
from torch import Tensor

from torch_specops.triton_kernels.portable.lanes import ASCEND

Args = dict[str, Any]

_SUFFIXES = ("_step", "_stride", "_stride1")
# The pointer type of each optional argument that does not hold integers.
_ABSENT_DTYPES = {
    **dict.fromkeys(("top_p", "min_p", "repetition", "frequency", "presence"), torch.float32),
    **dict.fromkeys(("stop_bytes", "vocab_bytes"), torch.uint8),
}


def unspecialized(function: Callable[..., None]) -> Any:
    """`triton.jit` for a kernel that is never compiled again for another size, stride or alignment."""
    parameters = inspect.signature(function).parameters.values()
    run_time = [parameter.name for parameter in parameters if parameter.annotation is parameter.empty]
    return triton.jit(function, do_not_specialize=run_time, do_not_specialize_on_alignment=run_time)


def launch(kernel: Any, programs: int, args: Args, written: Collection[str] = (), **values: Any) -> None:
    """Run `programs` programs, if any. `values` holds further parameters and Triton's launch options."""
    if programs == 0:
        return
    names, steps = _parameters(kernel)
    given = args | values
    bound = {name: given[name] for name in names if name in given}
    copies = []
    for name, value in list(bound.items()):
        step = 0
        if isinstance(value, Tensor):
            step = 1
            if value.stride(-1) != 1:
                value = value.new_empty(value.shape).copy_(value)
                if name in written:
                    copies.append((given[name], value))
            if name in steps and value.dtype == torch.int64:
                value, step = value.view(torch.int32), 2
        elif value is not None:
            continue
        elif name in steps or name in _ABSENT_DTYPES:
            device = next(other.device for other in given.values() if isinstance(other, Tensor))
            value = _absent(_ABSENT_DTYPES.get(name, torch.int32), device)
        bound[name] = value
        for suffix, number in zip(_SUFFIXES, (step, *(value.stride() if step else (0, 0))), strict=False):
            if name + suffix in names:
                bound[name + suffix] = number
    if ASCEND:
        values.pop("num_warps", None)
    kernel[(programs,)](**(values | bound))
    for original, copy in copies:
        original.copy_(copy)


def launch_over_rows(kernel: Any, max_programs: int, args: Args, **values: Any) -> None:
    """Launch a kernel that edits `logits` row by row, and give it `batch`, `num_rows` and `vocab`."""
    (num_rows, vocab), batch = args["logits"].shape, len(args["cu_rows"]) - 1
    programs = min(num_rows, max_programs) if batch else 0
    launch(kernel, programs, args, ("logits",), batch=batch, num_rows=num_rows, vocab=vocab, **values)


def size_of(tensor: Tensor | None, dim: int) -> int:
    """A dimension of an optional tensor; 0 if it is absent."""
    return 0 if tensor is None else tensor.shape[dim]


@functools.cache
def _parameters(kernel: Any) -> tuple[frozenset[str], frozenset[str]]:
    """The kernel's parameters, and those of them that have a step."""
    names = frozenset(kernel.arg_names)
    return names, frozenset(name for name in names if name + "_step" in names)


@functools.cache
def _absent(dtype: torch.dtype, device: torch.device) -> Tensor:
    """A typed null pointer. It owns no memory, so keeping it does not disturb a graph's memory pool."""
    return torch.empty(0, dtype=dtype, device=device)
