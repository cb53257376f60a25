"""A row's block statistics: each block's largest logit, then each block's mass relative to that logit.

One pass over the logits writes them, and later stages work from their V/256 entries. Blocks are fixed, so a
row's sums do not depend on the batch or on how the row was split. A NaN or +inf logit makes its block's mass NaN.
"""

import torch
import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.filtering import temperature_of
from torch_specops.triton_kernels.portable.launch import Call, cdiv, own_work, unspecialized
from torch_specops.triton_kernels.portable.plan import DEPTH, TOKEN, planned
from torch_specops.triton_kernels.portable.values import INF, row_of
from torch_specops.triton_kernels.tiles import (
    BLOCK,
    TILE,
    blocks_of,
    count_of,
    launch_over_tiles,
    load_one,
    load_raw,
    logits_row,
    with_edits,
)

# Blocks that a program looks at in one step: all of them, up to 131,072 tokens.
SCAN = tl.constexpr(512)
_LOG2_E = tl.constexpr(1.4426950408889634)


def new_block_stats(call: Call, name: str = "block_stats", wanted: bool = True) -> None:
    call.default(temperature=None, scaled_logits=False, edits=None, raw_stats=None, larger=None)
    call.scratch(name, call["num_rows"] * wanted, 2 * cdiv(call["vocab"], BLOCK.value), dtype=torch.float32)


def launch_block_stats(call: Call) -> None:
    new_block_stats(call)
    launch_over_tiles(call, block_stats_kernel)


def new_block_lists(call: Call, items: int) -> None:
    """Room for each program to list the blocks of one row."""
    call.scratch("block_lists", call.programs_for(items), cdiv(call["vocab"], BLOCK.value))


@triton.jit
def stats_of(block_stats, vocab, row):
    return row_of(block_stats, 2 * count_of(vocab, BLOCK), row)


@triton.jit
def own_blocks(block_lists, vocab):
    return row_of(block_lists, count_of(vocab, BLOCK), tl.program_id(0))


@triton.jit
def weight(values, top, temperature):
    """exp((values - top) / temperature), and 0 when everything is -inf."""
    return tl.exp2((values - tl.where(top == -INF, 0.0, top)) * (_LOG2_E / temperature))


@triton.jit
def block_sums(values):
    """Adds neighbours in pairs. The order of a plain sum follows the loads' layout, and so the row's alignment."""
    for _ in tl.static_range(8):
        values = tl.sum(tl.reshape(values, (values.shape[0], values.shape[1] // 2, 2)), 2)
    return tl.reshape(values, (values.shape[0],))


@triton.jit
def store_stats(stats, num_blocks, blocks, values, temperature):
    maxima = tl.max(values, 1)
    masses = block_sums(weight(values, maxima[:, None], temperature))
    tl.store(stats + blocks, maxima, mask=blocks < num_blocks)
    tl.store(stats + num_blocks + blocks, masses, mask=blocks < num_blocks)


@unspecialized
def block_stats_kernel(
    block_stats, raw_stats, raw_stats_len, larger, logits, logits_stride, logits_stride1, edits, num_rows, vocab, plan,
    temperature, temperature_format, scaled_logits, splits, ALIGNED: tl.constexpr,
):  # fmt: skip
    """The only dense pass: a program stores the statistics of some tiles of a row, in the step also before edits.

    For `token_logprobs` it also counts each block's logits that are `larger` than that of the row's token in the plan.
    """
    first_row, row_step, split = own_work(splits)
    num_blocks = count_of(vocab, BLOCK)
    for index in range(first_row, num_rows, row_step):
        if planned(plan, index, DEPTH) >= 0:
            row = logits_row(logits, logits_stride, logits_stride1, vocab, edits, index)
            _, divisor = temperature_of(temperature, temperature_format, scaled_logits, plan, index)
            for tile in range(split, count_of(vocab, TILE), splits):
                blocks = blocks_of(tile)
                raw = load_raw(row, blocks, ALIGNED)
                if raw_stats is not None:
                    if raw_stats_len > 0:
                        store_stats(stats_of(raw_stats, vocab, index), num_blocks, blocks, raw, 1.0)
                if larger is not None:
                    above = raw > load_one(row, tl.maximum(planned(plan, index, TOKEN), 0))
                    counts = row_of(larger, num_blocks, index) + blocks
                    tl.store(counts, tl.sum(above.to(tl.int32), 1), mask=blocks < num_blocks)
                values = with_edits(row, blocks, raw)
                store_stats(stats_of(block_stats, vocab, index), num_blocks, blocks, values, divisor)


@triton.jit
def scan_stats(stats, num_blocks, base):
    """(blocks, maxima, masses) of SCAN blocks from `base` on."""
    blocks = base + tl.arange(0, SCAN)
    maxima = tl.load(stats + blocks, mask=blocks < num_blocks, other=-INF)
    return blocks, maxima, tl.load(stats + num_blocks + blocks, mask=blocks < num_blocks, other=0.0)


@triton.jit
def row_totals(stats, num_blocks, temperature):
    """(largest logit, total weight, `Status`) of a row."""
    top, total = tl.cast(-INF, tl.float32), tl.cast(0.0, tl.float32)
    for base in range(0, num_blocks, SCAN):
        _, maxima, masses = scan_stats(stats, num_blocks, base)
        new_top = tl.maximum(top, tl.max(maxima, 0))
        total = total * weight(top, new_top, temperature) + tl.sum(masses * weight(maxima, new_top, temperature), 0)
        top = new_top
    return top, total, tl.where(total < INF, tl.where(top == -INF, 1, 0), 2)


@triton.jit
def list_blocks(block_list, stats, num_blocks, floor):
    """List the blocks that hold a logit from `floor` up, in order, and return their number."""
    listed = tl.cast(0, tl.int32)
    tl.debug_barrier()
    for base in range(0, num_blocks, SCAN):
        blocks, maxima, _ = scan_stats(stats, num_blocks, base)
        holds = ((maxima >= floor) & (blocks < num_blocks)).to(tl.int32)
        tl.store(block_list + listed + tl.cumsum(holds, 0) - 1, blocks, mask=holds != 0)
        listed += tl.sum(holds, 0)
    tl.debug_barrier()
    return listed


@triton.jit
def listed_blocks(block_list, listed, num_blocks, done, COUNT: tl.constexpr):
    """The next COUNT blocks of a list, and then one that lies past the row."""
    places = done + tl.arange(0, COUNT)
    return tl.load(block_list + places, mask=places < listed, other=num_blocks)
