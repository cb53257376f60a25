"""Reads and bans a vocabulary row in tiles of 16 blocks of 256 tokens.

A block is what one warp reduces without shared memory, and what the two-level Gumbel-max draw picks first. With
`ALIGNED`, every access moves 16 bytes; without it, any strides work.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from torch_specops.triton_kernels.edits import GROUP, edited, edits_address
from torch_specops.triton_kernels.portable.launch import Call, cdiv, is_aligned
from torch_specops.triton_kernels.portable.noise import DRAW_BLOCK
from torch_specops.triton_kernels.portable.values import INF, minus_infinity, row_of, to_float

BLOCK = DRAW_BLOCK
TILE_BLOCKS = tl.constexpr(16)
TILE = tl.constexpr(TILE_BLOCKS.value * BLOCK.value)


class Row(NamedTuple):
    pointer: tl.tensor
    stride: tl.tensor
    size: tl.tensor


class EditedRow(NamedTuple):
    """A row of the step, which is read through the edits at this address (see `edits.py`)."""

    pointer: tl.tensor
    stride: tl.tensor
    size: tl.tensor
    edits: tl.tensor


@triton.constexpr_function
def has_edits(row):
    """Triton 3.6 keeps a tuple's fields but not its class, and cannot return a field that is None."""
    return len(row) == len(EditedRow._fields)


def set_alignment(call: Call, *names: str) -> None:
    """`ALIGNED`: whether every row is a whole number of aligned groups. That follows from the model, not the batch."""
    call.default(vocab_start=0)
    aligned = all(is_aligned(call[name]) for name in names if call[name] is not None)
    call.set(ALIGNED=tl.constexpr(aligned and call["vocab_start"] % GROUP.value == 0))


def launch_over_tiles(call: Call, kernel: Any) -> None:
    """Launch a kernel whose programs share each row by tiles. `ALIGNED` is that of `logits`, unless set."""
    if "ALIGNED" not in call.values:
        set_alignment(call, "logits")
    splits = call.splits_for(call["num_rows"], cdiv(call["vocab"], TILE.value))
    # Single accesses need an address each, and the step's edits more registers, so a thread takes half as many.
    lean = call["ALIGNED"] and call.values.get("edits") is None
    call.launch(kernel, call["num_rows"], splits, warps=4 if lean else 8, registers=128)


@triton.jit
def count_of(size, unit):
    """How many units cover `size` elements; unlike `tl.cdiv`, it cannot overflow."""
    return size // unit + (size % unit > 0).to(tl.int32)


@triton.jit
def blocks_of(tile):
    return tl.arange(0, TILE_BLOCKS) + tile * TILE_BLOCKS


@triton.jit
def only(block):
    return block + tl.arange(0, 1)


@triton.jit
def tokens_of(blocks):
    """[blocks, BLOCK] token ids."""
    return blocks[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]


@triton.jit
def logits_row(logits, stride, stride1, vocab, edits, index):
    """`edits` is None outside the step."""
    if edits is None:
        row = Row(row_of(logits, stride, index), stride1.to(tl.int64), vocab)
    else:
        row = EditedRow(row_of(logits, stride, index), stride1.to(tl.int64), vocab, edits_address(edits, index))
    return row


@triton.jit
def access(row, tokens, ALIGNED: tl.constexpr):
    """Pointers to runs of consecutive tokens, and which of them lie inside the row."""
    if ALIGNED:
        # Kernels are not specialised on their arguments' values, so the compiler must be told.
        pointers = tl.multiple_of(row.pointer + tokens, [16, 16])
        inside = tokens < row.size // GROUP * GROUP
    else:
        pointers = row.pointer + tokens.to(tl.int64) * row.stride
        inside = tokens < row.size
    return pointers, inside


@triton.jit
def shard_access(row, start, tokens, ALIGNED: tl.constexpr):
    """`access` for a row whose first column is token `start`."""
    if ALIGNED:
        start = start // GROUP * GROUP
    pointers, inside = access(row, tokens - start, ALIGNED)
    return pointers, inside & (tokens >= start)


@triton.jit
def load_raw(row, blocks, ALIGNED: tl.constexpr):
    """[blocks, BLOCK] values in fp32 as they lie in memory, and -inf past the row's end."""
    pointers, inside = access(row, tokens_of(blocks), ALIGNED)
    return tl.where(inside, to_float(tl.load(pointers, mask=inside)), -INF)


@triton.jit
def with_edits(row, blocks, values):
    if has_edits(row):
        groups = blocks[:, None] * (BLOCK // GROUP) + tl.arange(0, BLOCK // GROUP)[None, :]
        flat = tl.reshape(groups, (groups.numel,))
        values = tl.reshape(edited(tl.reshape(values, (groups.numel, GROUP)), flat, row.size, row.edits), values.shape)
    return values


@triton.jit
def load_blocks(row, blocks, ALIGNED: tl.constexpr):
    return with_edits(row, blocks, load_raw(row, blocks, ALIGNED))


@triton.jit
def load_one(row, token):
    if not has_edits(row):
        value = to_float(tl.load(row_of(row.pointer, row.stride, token)))
    else:
        block = only(token // BLOCK)
        value = tl.max(tl.where(tokens_of(block) == token, load_blocks(row, block, False), -INF))
    return value


@triton.jit
def load_unless(row, tokens, skipped, ALIGNED: tl.constexpr):
    """The row's values in its own dtype; the runs that are `skipped` are not read, and come as -inf."""
    pointers, inside = access(row, tokens, ALIGNED)
    return tl.where(skipped, minus_infinity(row.pointer), tl.load(pointers, mask=inside & ~skipped))


@triton.jit
def store_banned(row, tokens, values, banned, changed, ALIGNED: tl.constexpr):
    """Write back the runs that have `changed`. Whole runs, since a mask for each token would split the accesses."""
    pointers, inside = access(row, tokens, ALIGNED)
    tl.store(pointers, tl.where(banned, minus_infinity(row.pointer), values), mask=inside & changed)
