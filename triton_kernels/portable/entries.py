"""Copies entries of many tensors in one launch, as bytes, whatever their dtypes and strides.

The tensors' addresses travel as kernel arguments, so nothing is copied to the device and a captured graph holds them.
A GPU takes them as a tuple. Ascend's Triton has no tuples, so there the kernel is fused once for each tensor.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_specops.triton_kernels.portable.fuse import fuse
from torch_specops.triton_kernels.portable.lanes import ASCEND, wait_for_loads
from torch_specops.triton_kernels.portable.launch import Args, Call, cdiv

# The units in a tile. A unit is a byte on Ascend, and up to 8 on a GPU.
_TILE = tl.constexpr(4096 if ASCEND else 512)
# A launch takes the first of these numbers of tensors that is enough. Kernel arguments are limited to 4 KiB.
CAPACITIES = (16,) if ASCEND else (16, 224)
_TAG = tl.constexpr(2**62 + 1)


class _Layout(NamedTuple):
    """A target [rows, places, entry] and a source [source_rows, entry], with steps in bytes.

    An entry is `runs` runs of `run_bytes` bytes.
    """

    rows: int
    places: int
    source_rows: int
    row_step: int
    place_step: int
    source_step: int
    run_bytes: int
    runs: int
    run_step: int
    source_run_step: int


class _Pair(NamedTuple):
    """A target and its source by their place in the op's lists, or a slice of them at these offsets in bytes."""

    place: int
    targets: int
    sources: int


def copy_entries(call: Call, kernel: Any, targets: str, sources: str | None = None) -> None:
    """Launch `kernel` for each layout among the op's list `targets`. Without `sources`, entries move within each."""
    lists = {"targets": targets} | ({"sources": sources} if sources else {})
    groups: dict[_Layout, list[_Pair]] = {}
    for place, target in enumerate(call[targets]):
        if target.numel():
            for layout, pair in _describe(place, target, call[sources or targets][place], 1 if sources else 2):
                groups.setdefault(layout, []).append(pair)
    for layout, pairs in groups.items():
        for start in range(0, len(pairs), CAPACITIES[-1]):
            pieces = _pass_tensors(call, layout, pairs[start : start + CAPACITIES[-1]], lists)
            call.launch(kernel, call["batch"], call.splits_for(call["batch"], pieces))


def _describe(place: int, target: Tensor, source: Tensor, leading: int) -> Iterator[tuple[_Layout, _Pair]]:
    item = target.element_size()
    dims = [(item, 1, 1)]
    entry = zip(target.stride()[2:], source.stride()[leading:], target.shape[2:], strict=True)
    for stride, source_stride, size in sorted(entry):
        inner, step, source_step = dims[-1]
        if (stride * item, source_stride * item) == (inner * step, inner * source_step):
            dims[-1] = inner * size, step, source_step
        elif size > 1:
            dims.append((size, stride * item, source_stride * item))
    (run_bytes, _, _), *outer = dims
    *sliced, runs = sorted(outer) or [(1, 0, 0)]
    steps = target.stride(0) * item, target.stride(1) * item, source.stride(0) * item
    layout = _Layout(target.shape[0], target.shape[1], len(source), *steps, run_bytes, *runs)
    for slices in itertools.product(*([(i * step, i * other) for i in range(size)] for size, step, other in sliced)):
        yield layout, _Pair(place, *map(sum, zip((0, 0), *slices, strict=True)))


def _pass_tensors(call: Any, layout: _Layout, pairs: list[_Pair], lists: dict[str, str]) -> int:
    """Returns the pieces that a request's copies can be split into."""
    capacity = next(capacity for capacity in CAPACITIES if capacity >= len(pairs))
    padded = pairs + pairs[-1:] * (capacity - len(pairs))
    aligned = [layout.row_step, layout.place_step, layout.source_step, layout.run_bytes, layout.run_step]
    for role, name in lists.items():
        starts = [(pair.place, getattr(pair, role)) for pair in padded]
        if ASCEND:
            for i, (place, offset) in enumerate(starts):
                call.set(**{f"{role}{i}": _bytes_of(call[name][place])[offset:], f"num_pairs{i}": int(i < len(pairs))})
        else:
            call.compute(role, functools.partial(_addresses, name, starts))
            aligned += [layout.source_run_step, *((address - _TAG.value) // 2 for address in call[role])]
    unit = next(unit for unit in (8, 2, 1) if math.gcd(*aligned) % unit == 0)
    if ASCEND:
        pieces = tiles = layout.runs * cdiv(layout.run_bytes, _TILE.value)
    else:
        pieces = len(pairs) * (tiles := cdiv(layout.runs * layout.run_bytes, unit * _TILE.value))
    call.set(**layout._asdict(), num_pairs=len(pairs), tiles=tiles, unit=unit)
    return pieces


def tagged(value: int) -> int:
    """Always an odd int64. Triton compiles anew when an integer in a tuple becomes 1, a multiple of 16 or int32."""
    return 2 * value + int(_TAG.value)


@triton.jit
def untagged(word):
    return (word - _TAG) >> 1


def _addresses(name: str, starts: list[tuple[int, int]], args: Args) -> tuple[int, ...]:
    return tuple(tagged(args[name][place].data_ptr() + offset) for place, offset in starts)


def _bytes_of(tensor: Tensor) -> Tensor:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.detach().as_strided((last + 1 if tensor.numel() else 0,), (1,)).view(torch.int8)


def for_each_tensor(name: str, kernel: Any) -> Any:
    """What `copy_entries` launches. Ascend's compiler crashes if `kernel` has a loop that carries a value."""
    each = ({role: f"{role}{i}" for role in ("targets", "sources", "num_pairs")} for i in range(CAPACITIES[-1]))
    return fuse(name, *((kernel, names) for names in each)) if ASCEND else kernel


@triton.jit
def tensor_at(addresses, index):
    """A byte pointer to one of `targets` or `sources`."""
    if ASCEND:
        pointer = addresses
    else:
        address = addresses[0]
        for i in tl.static_range(1, len(addresses)):
            if index == i:
                address = addresses[i]
        pointer = untagged(address).to(tl.pointer_type(tl.int8))
    return pointer


@triton.jit
def copy_tile(target, source, tile, unit, run_bytes, runs, run_step, source_run_step):
    """Copy one of an entry's `tiles` tiles."""
    if ASCEND:
        index, base = tl.cast(tile % runs, tl.int64), tile // runs * _TILE
        inside = tl.arange(0, _TILE) < tl.minimum(run_bytes - base, _TILE)
        values = tl.load(source + index * source_run_step + base + tl.arange(0, _TILE), inside)
        tl.store(target + index * run_step + base + tl.arange(0, _TILE), values, inside)
    else:
        units, width = tile * _TILE + tl.arange(0, _TILE), run_bytes // unit
        index, within = (units // width).to(tl.int64), units % width * unit
        targets, sources = target + index * run_step + within, source + index * source_run_step + within
        if unit == 8:
            _move(targets, sources, index < runs, tl.int64)
        elif unit == 2:
            _move(targets, sources, index < runs, tl.int16)
        else:
            _move(targets, sources, index < runs, tl.int8)
        # The next copy may overwrite this one's source.
        wait_for_loads()


@triton.jit
def _move(targets, sources, inside, UNIT: tl.constexpr):
    tl.store(targets.to(tl.pointer_type(UNIT)), tl.load(sources.to(tl.pointer_type(UNIT)), inside), inside)
