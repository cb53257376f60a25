"""A row's summary: each block's largest logit, then each block's mass relative to that logit.

One pass over the logits writes it, and later launches work from its V/256 entries. Blocks are fixed, so a row's
sums do not depend on the batch or on how the row was split. A NaN or +inf logit makes its block's mass NaN.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_specops.triton_kernels.grid import cdiv
from torch_specops.triton_kernels.portable.values import INF
from torch_specops.triton_kernels.tiles import BLOCK, TILE, blocks_of, count_of, load_tokens, tokens_of

# Blocks that a program looks at in one step: all of them, up to 131,072 tokens.
SCAN = tl.constexpr(512)
_LOG2_E = tl.constexpr(1.4426950408889634)


def new_summaries(logits: Tensor, planes: int = 2) -> Tensor:
    """Uninitialised [R, planes * blocks]. An op may keep further values for each block after the first two planes."""
    num_rows, vocab = logits.shape
    return logits.new_empty((num_rows, planes * cdiv(vocab, BLOCK.value)), dtype=torch.float32)


@triton.jit
def weight(values, top, heat):
    """exp((values - top) / heat), and 0 when everything is -inf."""
    return tl.exp2((values - tl.where(top == -INF, 0.0, top)) * (_LOG2_E / heat))


@triton.jit
def summarise_tile(summary, num_blocks, blocks, values, heat):
    maxima = tl.max(values, 1)
    masses = tl.sum(weight(values, maxima[:, None], heat), 1)
    tl.store(summary + blocks, maxima, mask=blocks < num_blocks)
    tl.store(summary + num_blocks + blocks, masses, mask=blocks < num_blocks)


@triton.jit
def summarise_split(summary, row, stride, vocab, heat, split, splits, ALIGNED: tl.constexpr):
    for tile in range(split, count_of(vocab, TILE), splits):
        blocks = blocks_of(tile)
        values = load_tokens(row, stride, tokens_of(blocks), vocab, ALIGNED)
        summarise_tile(summary, count_of(vocab, BLOCK), blocks, values, heat)


@triton.jit
def load_blocks(summary, num_blocks, base):
    """(blocks, maxima, masses) of SCAN blocks from `base` on."""
    blocks = base + tl.arange(0, SCAN)
    maxima = tl.load(summary + blocks, mask=blocks < num_blocks, other=-INF)
    return blocks, maxima, tl.load(summary + num_blocks + blocks, mask=blocks < num_blocks, other=0.0)


@triton.jit
def row_totals(summary, num_blocks, heat):
    """(largest logit, total weight, `Status`) of a row."""
    top, total = tl.cast(-INF, tl.float32), tl.cast(0.0, tl.float32)
    for base in range(0, num_blocks, SCAN):
        _, maxima, masses = load_blocks(summary, num_blocks, base)
        new_top = tl.maximum(top, tl.max(maxima, 0))
        total = total * weight(top, new_top, heat) + tl.sum(masses * weight(maxima, new_top, heat), 0)
        top = new_top
    return top, total, tl.where(total < INF, tl.where(top == -INF, 1, 0), 2)
