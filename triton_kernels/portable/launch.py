"""Binds an op's arguments to a kernel's parameters by name.

For a tensor `x`, a kernel may declare:

    x          its pointer.
    x_stride   the stride of dimension 0, in units of that pointer; likewise `x_stride1` and `x_stride2`.
    x_step     0 if x is None, else its width and last stride. A dense x has 1, or 2 for int64, which then arrives as
               pairs of int32 words.

If the kernel is not told the last stride, or runs on Ascend, that stride is 1: any other layout is copied first.
One compiled kernel serves every mix of int32, int64 and absent arguments that have a step; `values.py` reads them.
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

_STRIDES = ("_stride", "_stride1", "_stride2")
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
    given, copies = args | values, []
    bound: Args = {}
    for name, step_name, stride_names in _parameters(kernel):
        if name not in given:
            continue
        value = given[name]
        if isinstance(value, Tensor):
            last = value.dim() - 1
            if value.stride(last) != 1 and value.shape[last] > 1 and (ASCEND or not (step_name or stride_names[last])):
                value = value.new_empty(value.shape).copy_(value)
                if name in written:
                    copies.append((given[name], value))
            if step_name:
                value, bound[step_name] = _with_step(value)
            strides: tuple[int, ...] = value.stride()
        else:
            strides = (0, 0, 0)
            if step_name:
                bound[step_name] = 0
            if value is None and (step_name or name in _ABSENT_DTYPES):
                device = next(other.device for other in given.values() if isinstance(other, Tensor))
                value = _absent(_ABSENT_DTYPES.get(name, torch.int32), device)
        bound[name] = value
        for stride_name, stride in zip(stride_names, strides, strict=False):
            if stride_name:
                bound[stride_name] = stride
    if ASCEND:
        values.pop("num_warps", None)
    else:
        # Triton's own default changes between releases, and the ops round after each step.
        values.setdefault("enable_fp_fusion", False)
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


def _with_step(tensor: Tensor) -> tuple[Tensor, int]:
    """The tensor as the kernel takes it, and its step: 4 * (last stride - 1) + the pointer units in one element."""
    spacing = 4 * (tensor.stride(-1) - 1) if tensor.shape[-1] > 1 else 0
    if tensor.dtype == torch.int64:
        return tensor.unsqueeze(-1).view(torch.int32), spacing + 2
    return tensor, spacing + 1


@functools.cache
def _parameters(kernel: Any) -> list[tuple[str, str | None, list[str | None]]]:
    """Each parameter, with the names of its step and its strides where the kernel declares them."""

    def declared(name: str) -> str | None:
        return name if name in kernel.arg_names else None

    return [
        (name, declared(name + "_step"), [declared(name + suffix) for suffix in _STRIDES])
        for name in kernel.arg_names
        if not name.endswith(("_step", *_STRIDES)) or name.rpartition("_")[0] not in kernel.arg_names
    ]


@functools.cache
def _absent(dtype: torch.dtype, device: torch.device) -> Tensor:
    """A typed null pointer. It owns no memory, so keeping it does not disturb a graph's memory pool."""
    return torch.empty(0, dtype=dtype, device=device)
