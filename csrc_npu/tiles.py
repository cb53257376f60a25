"""Vector work on one tile of a logits row. Token ids are held as fp32, which is exact for every V that ops allow:
the vector unit orders floats, but compares integers only for equality.
"""

from typing import Any

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.launch import Call, cdiv, own_work
from torch_specops.triton_kernels.portable.values import INF

# 16 KB of fp32. The on-chip buffer has 192 KB, and tiles that are loaded or stored are double-buffered.
TILE = tl.constexpr(4096)


def launch_over_tiles(call: Call, kernel: Any, size: Any = TILE) -> None:
    """Launch a kernel that edits `logits` and takes its work from `own_share`. A request's programs share its tiles."""
    call.set(by_tiles=True)
    splits = call.splits_for(call["batch"], cdiv(call["vocab"], size.value))
    call.launch(kernel, call["batch"], splits, writes=("logits",))


@triton.jit
def own_share(splits, by_tiles, origin, size: tl.constexpr = TILE):
    """The first and the step of a program's requests, of their rows and of their tiles' bases.

    The step shares by rows, as the portable kernels do, so that a row stays with one program from stage to stage.
    """
    first_request, request_step, split = own_work(splits)
    first_row, row_step = tl.where(by_tiles != 0, 0, split), tl.where(by_tiles != 0, 1, splits)
    first_tile, tile_step = tl.where(by_tiles != 0, split, 0), tl.where(by_tiles != 0, splits, 1)
    return first_request, request_step, first_row, row_step, origin + first_tile * size, tile_step * size


@triton.jit
def load_tile(row, base, end, size: tl.constexpr = TILE):
    """`size` tokens from `base` on, as fp32; -inf from `end` on."""
    tokens = base + tl.arange(0, size)
    return tl.load(row + tokens, mask=tokens < end, other=-INF).to(tl.float32)


@triton.jit
def store_tile(row, base, end, values):
    tokens = base + tl.arange(0, values.shape[0])
    tl.store(row + tokens, values.to(row.dtype.element_ty), mask=tokens < end)


@triton.jit
def ban_unless(row, base, end, keep):
    """A store's mask may not depend on data, so the whole tile is written back."""
    store_tile(row, base, end, tl.where(keep, load_tile(row, base, end, keep.shape[0]), -INF))


@triton.jit
def any_of(flags):
    return tl.max(tl.where(flags, 1.0, 0.0), 0) > 0


@triton.jit
def sum_of(tile):
    """Summed in two levels, so that a large entry does not swallow thousands of small ones."""
    return tl.sum(tl.sum(tl.reshape(tile, (TILE // 64, 64)), 0), 0)


@triton.jit
def nan_as_inf(values):
    """A maximum may drop NaN; +inf marks a row as not finite just as well."""
    return tl.where(values < INF, values, INF)


@triton.jit
def row_max(row, vocab):
    top = -INF
    for base in range(0, vocab, TILE):
        top = tl.maximum(top, tl.max(nan_as_inf(load_tile(row, base, vocab)), 0))
    return top


@triton.jit
def status_of(top):
    """The `Status` of a row with this maximum."""
    return tl.where(top == INF, 2, tl.where(top == -INF, 1, 0))


@triton.jit
def row_mass(row, vocab, top, temperature, lowest):
    """The softmax's denominator over the logits that are at least `lowest`."""
    mass = 0.0
    for base in range(0, vocab, TILE):
        values = load_tile(row, base, vocab)
        mass += sum_of(tl.where(values >= lowest, tl.exp((values - top) / temperature), 0.0))
    return mass
