"""Binds an op's arguments to a kernel's parameters by name.

For a tensor `x`, a kernel may declare:

    x          its pointer.
    x_len      the size of its first dimension, and `x_width` that of its last; 0 if x is None.
    x_stride   the stride of dimension 0, in units of that pointer; likewise `x_stride1` and `x_stride2`.
    x_format   how to read it: whether it is there, its integers' width, and its last stride. See `values.py`.

If the kernel is not told the last stride, or runs on Ascend, that stride is 1: any other layout is copied first.
One compiled kernel serves every mix of int32, int64 and absent arguments that have a format. Without a format, a
tensor keeps its own dtype and None is a compile-time constant. `batch`, `num_rows` and `vocab` are B, R and V.
"""

import functools
import importlib.util
import inspect
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_specops.triton_kernels.portable.lanes import ASCEND, NUM_WARPS

Args = dict[str, Any]

SUFFIXES = ("_format", "_len", "_width", "_stride", "_stride1", "_stride2")
FLOAT_PARAMETERS = ("temperature", "top_p", "min_p", "repetition", "frequency", "presence", "bias")
_BYTE_TABLES = ("stop_bytes", "vocab_bytes")


def unspecialized(function: Callable[..., None]) -> Any:
    """`triton.jit` for a kernel that is never compiled again for another size, stride or alignment."""
    parameters = inspect.signature(function).parameters.values()
    run_time = [parameter.name for parameter in parameters if parameter.annotation is parameter.empty]
    return triton.jit(function, do_not_specialize=run_time, do_not_specialize_on_alignment=run_time)


@triton.jit
def own_work(splits):
    """(first item, step between items, split): a program takes parts `split`, `split + splits`, ... of its items."""
    program = tl.program_id(0)
    return program // splits, tl.num_programs(0) // splits, program % splits


def cdiv(dividend: int, divisor: int) -> int:
    # Triton's own takes microseconds on the host.
    return -(-dividend // divisor)


def is_aligned(tensor: Tensor) -> bool:
    """Whether a GPU can read each row 16 bytes at a time, in groups of 8 elements."""
    outer = zip(tensor.shape[:-1], tensor.stride(), strict=False)
    whole = tensor.shape[-1] % 8 == 0 and all(size < 2 or stride % 8 == 0 for size, stride in outer)
    return whole and tensor.data_ptr() % 16 == 0 and tensor.stride(-1) == 1


class Call:
    """One call of an op: its arguments and outputs, and the values and scratch that its launcher adds to them.

    Every kernel loops over whatever its grid does not cover, and no result depends on the grid.
    """

    def __init__(self, args: Args, max_programs: int, full_grid: int) -> None:
        self.values, self.max_programs, self.full_grid = dict(args), max_programs, full_grid
        self.device = next(value.device for value in args.values() if isinstance(value, Tensor))
        self.aliases: dict[str, str] = {}
        if "cu_rows" in args:
            self.set(batch=len(args["cu_rows"]) - 1)
        for name in {"logits", "logprobs"}.intersection(args):
            self.set(num_rows=args[name].shape[0], vocab=args[name].shape[1])

    def __getitem__(self, name: str) -> Any:
        return self.values[self.aliases.get(name, name)]

    def set(self, **values: Any) -> None:
        self.values |= values

    def default(self, **values: Any) -> None:
        """For the parameters of a shared kernel that only some ops have."""
        self.values = values | self.values

    def alias(self, **sources: str) -> None:
        self.aliases |= sources

    def scratch(self, name: str, *shape: int, dtype: torch.dtype = torch.int32) -> None:
        """Uninitialised."""
        self.values[name] = torch.empty(shape, dtype=dtype, device=self.device)

    def splits_for(self, items: int, parts: int, share: int = 1) -> int:
        """How many programs work on each item, which has `parts` parts. They aim at 1/`share` of a full grid."""
        return max(1, min(parts, self.max_programs, cdiv(self.full_grid, share * max(items, 1))))

    def row_splits(self) -> int:
        """For a kernel whose programs share each request's rows."""
        return self.splits_for(self["batch"], cdiv(self["num_rows"], max(self["batch"], 1)))

    def programs_for(self, items: int, splits: int = 1) -> int:
        return min(items, max(self.max_programs // splits, 1)) * splits

    def launch(
        self,
        kernel: Any,
        items: int,
        splits: int = 1,
        *,
        writes: tuple[str, ...] = (),
        warps: int = NUM_WARPS,
        registers: int = 255,
    ) -> None:
        """Spread `items`, if there are any, over programs. `writes` names the op's arguments that the kernel writes."""
        if items == 0:
            return
        self.set(splits=splits)
        bound: Args = {}
        copies = {}
        for name, suffixes in _parameters(kernel):
            value = self[name]
            if isinstance(value, Tensor) and _must_be_copied(value, suffixes):
                value = copies[name] = value.new_empty(value.shape).copy_(value)
            bound |= self._bind(name, value, suffixes)
        self.run(kernel, self.programs_for(items, splits), bound, bool(copies), warps, registers)
        for name in copies.keys() & writes:
            self[name].copy_(copies[name])

    def run(self, kernel: Any, programs: int, bound: Args, copied: bool, warps: int, registers: int) -> None:
        kernel[(programs,)](**bound)

    def _bind(self, name: str, value: Any, suffixes: list[str]) -> Args:
        described = dict.fromkeys(SUFFIXES, 0)
        if isinstance(value, Tensor):
            described |= {"_len": value.shape[0], "_width": value.shape[-1]}
            if "_format" in suffixes:
                value, described["_format"] = _with_format(value)
            elif value.dtype == torch.bool:
                value = value.view(torch.int8)
            described |= zip(SUFFIXES[3:], value.stride(), strict=False)
        elif isinstance(value, tl.constexpr):
            value = value.value
        elif isinstance(value, bool):
            value = int(value)
        elif value is None and (dtype := self._absent_dtype(name, suffixes)):
            value = _absent(dtype, self.device)
        return {name + suffix: described[suffix] if suffix else value for suffix in suffixes}

    def _absent_dtype(self, name: str, suffixes: list[str]) -> torch.dtype | None:
        if name in FLOAT_PARAMETERS:
            # That of the others, so that leaving one out needs no further kernel.
            given = (self.values.get(other) for other in FLOAT_PARAMETERS)
            return next((other.dtype for other in given if other is not None), torch.float32)
        if name in _BYTE_TABLES:
            return torch.uint8
        return torch.int32 if "_format" in suffixes or name == "bitmask" else None


def _must_be_copied(tensor: Tensor, suffixes: list[str]) -> bool:
    told = "_format" in suffixes or SUFFIXES[2 + tensor.dim()] in suffixes
    return "" in suffixes and tensor.stride(-1) != 1 and tensor.shape[-1] > 1 and (bool(ASCEND) or not told)


def _with_format(tensor: Tensor) -> tuple[Tensor, int]:
    """The tensor as the kernel takes it, with int64 as pairs of int32, and its format."""
    gaps = tensor.stride(-1) - 1 if tensor.shape[-1] > 1 else 0
    if tensor.dtype == torch.int64:
        return tensor.unsqueeze(-1).view(torch.int32), 4 * gaps + 2
    return tensor, 4 * gaps + 1


def split_name(parameter: str) -> tuple[str, str]:
    """(the value that a parameter describes, its suffix or "")."""
    suffix = next((suffix for suffix in SUFFIXES if parameter.endswith(suffix)), "")
    return parameter.removesuffix(suffix), suffix


def launcher_in(op: str, *packages: str) -> Callable[[Any], None]:
    """The function named as the op, from the module named as the op in the first package that has one."""
    modules = (f"{package}.{op.removesuffix('_')}" for package in packages)
    launcher: Callable[[Any], None] = getattr(
        importlib.import_module(next(filter(importlib.util.find_spec, modules))), op
    )
    return launcher


@functools.cache
def _parameters(kernel: Any) -> list[tuple[str, list[str]]]:
    suffixes: dict[str, list[str]] = {}
    for name, suffix in map(split_name, kernel.arg_names):
        suffixes.setdefault(name, []).append(suffix)
    return list(suffixes.items())


@functools.cache
def _absent(dtype: torch.dtype, device: torch.device) -> Tensor:
    """A typed null pointer. It owns no memory, so keeping it does not disturb a graph's memory pool."""
    return torch.empty(0, dtype=dtype, device=device)
