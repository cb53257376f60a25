"""Reads and bans a vocabulary row in tiles of 16 blocks of 256 tokens.

A block is what one warp reduces without shared memory, and what the two-level draw races. With `ALIGNED`, every
access moves 16 bytes; without it, any strides work.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from torch_specops.triton_kernels.grid import cdiv, launch_split, splits_for
from torch_specops.triton_kernels.portable.launch import Args
from torch_specops.triton_kernels.portable.noise import DRAW_BLOCK
from torch_specops.triton_kernels.portable.values import INF, rounded_for, to_float

BLOCK = DRAW_BLOCK
TILE_BLOCKS = tl.constexpr(16)
TILE = tl.constexpr(TILE_BLOCKS.value * BLOCK.value)
# Tokens in the widest access, for 16-bit logits.
GROUP = tl.constexpr(8)


def is_aligned(*tensors: Tensor | None) -> bool:
    """Whether every row is a whole number of aligned groups. That follows from the model, not from the batch."""
    group = GROUP.value
    return all(
        tensor.data_ptr() % 16 == 0
        and tensor.stride(-1) == 1
        and tensor.shape[-1] % group == 0
        and all(
            size < 2 or stride % group == 0 for size, stride in zip(tensor.shape[:-1], tensor.stride(), strict=False)
        )
        for tensor in tensors
        if tensor is not None
    )


def row_sizes(args: Args) -> dict[str, int]:
    num_rows, vocab = args["logits"].shape
    return {"num_rows": num_rows, "vocab": vocab, "batch": args["cu_rows"].shape[0] - 1}


def launch_over_tiles(kernel: Any, rows: Tensor, aligned: bool, args: Args, **values: Any) -> None:
    """Launch a kernel that streams through `rows` [R, V], splitting each row by tiles."""
    num_rows, vocab = rows.shape
    splits = splits_for(num_rows, cdiv(vocab, TILE.value))
    # Single accesses need an address each, so a thread takes half as many.
    launch_split(kernel, num_rows, splits, args, 128, ALIGNED=aligned, num_warps=4 if aligned else 8, **values)


@triton.jit
def count_of(size, unit):
    """How many units cover `size` elements; unlike `tl.cdiv`, it cannot overflow."""
    return size // unit + (size % unit > 0).to(tl.int32)


@triton.jit
def blocks_of(tile):
    return tl.arange(0, TILE_BLOCKS) + tile * TILE_BLOCKS


@triton.jit
def tokens_of(blocks):
    """[blocks, BLOCK] token ids."""
    return blocks[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]


@triton.jit
def groups_from(base, SIZE: tl.constexpr):
    """[SIZE / GROUP, GROUP] token ids from `base` on."""
    return (tl.arange(0, SIZE // GROUP) * GROUP + base)[:, None] + tl.arange(0, GROUP)[None, :]


@triton.jit
def _access(row, stride, tokens, vocab, ALIGNED: tl.constexpr):
    """Pointers to runs of consecutive tokens, and which of them lie inside the row."""
    if ALIGNED:
        # Kernels are not specialised on their arguments' values, so the compiler must be told.
        pointers = tl.multiple_of(row + tokens, [16, 16])
        inside = tokens < vocab // GROUP * GROUP
    else:
        pointers = row + tokens.to(tl.int64) * stride
        inside = tokens < vocab
    return pointers, inside


@triton.jit
def load_tokens(row, stride, tokens, vocab, ALIGNED: tl.constexpr):
    """The row's values in fp32, and -inf past its end."""
    pointers, inside = _access(row, stride, tokens, vocab, ALIGNED)
    return tl.where(inside, to_float(tl.load(pointers, mask=inside)), -INF)


@triton.jit
def minus_infinity(row):
    return rounded_for(row, tl.cast(-INF, tl.float32))


@triton.jit
def load_unless(row, stride, tokens, vocab, skipped, ALIGNED: tl.constexpr):
    """The row's values in its own dtype; the runs that are `skipped` are not read, and come as -inf."""
    pointers, inside = _access(row, stride, tokens, vocab, ALIGNED)
    return tl.where(skipped, minus_infinity(row), tl.load(pointers, mask=inside & ~skipped))


@triton.jit
def store_banned(row, stride, tokens, vocab, values, banned, changed, ALIGNED: tl.constexpr):
    """Write back the runs that have `changed`. Whole runs, since a mask for each token would split the accesses."""
    pointers, inside = _access(row, stride, tokens, vocab, ALIGNED)
    tl.store(pointers, tl.where(banned, minus_infinity(row), values), mask=inside & changed)
