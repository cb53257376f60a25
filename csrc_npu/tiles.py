"""Vector work on one tile of a logits row. Token ids are held as fp32, which is exact for every V that ops allow:
the vector unit orders floats, but compares integers only for equality.
"""

from typing import Any

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.launch import Args, launch
from torch_specops.triton_kernels.portable.values import INF

# 16 KB of fp32. The on-chip buffer has 192 KB, and tiles that are loaded or stored are double-buffered.
TILE = tl.constexpr(4096)


def launch_over_tiles(kernel: Any, cores: int, args: Args, **values: Any) -> None:
    """Launch a kernel that edits `logits` by request and tile; give it `batch`, `tiles`, `num_rows` and `vocab`."""
    (num_rows, vocab), batch = args["logits"].shape, len(args["cu_rows"]) - 1
    sizes = {"batch": batch, "tiles": triton.cdiv(vocab, TILE.value), "num_rows": num_rows, "vocab": vocab}
    launch(kernel, min(batch * sizes["tiles"], cores), args, ("logits",), **sizes, **values)


@triton.jit
def positions(size: tl.constexpr):
    return tl.arange(0, size).to(tl.float32)


@triton.jit
def load_tile(row, base, end):
    """Tokens base..base+TILE-1 as fp32; -inf from `end` on."""
    tokens = base + tl.arange(0, TILE)
    return tl.load(row + tokens, mask=tokens < end, other=-INF).to(tl.float32)


@triton.jit
def store_tile(row, base, end, values):
    tokens = base + tl.arange(0, TILE)
    tl.store(row + tokens, values.to(row.dtype.element_ty), mask=tokens < end)


@triton.jit
def ban_unless(row, base, end, keep):
    """A store's mask may not depend on data, so the whole tile is written back."""
    store_tile(row, base, end, tl.where(keep, load_tile(row, base, end), -INF))


@triton.jit
def any_of(flags):
    return tl.max(tl.where(flags, 1.0, 0.0), 0) > 0


@triton.jit
def first_of(flags):
    """The first true lane as int32, or the number of lanes. The vendor's library has no argmax for this chip."""
    return tl.min(tl.where(flags, positions(flags.shape[0]), 1.0 * flags.shape[0]), 0).to(tl.int32)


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
