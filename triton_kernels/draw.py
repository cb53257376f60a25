"""The two-level draw: a Gumbel race between blocks, then one between the tokens of the winner."""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.noise import RESIDUAL_STREAM, gumbel
from torch_specops.triton_kernels.portable.values import INF
from torch_specops.triton_kernels.ranking import improve, nothing_yet
from torch_specops.triton_kernels.summary import SCAN, block_sums, scan_summary, weight
from torch_specops.triton_kernels.tiles import BLOCK, TILE, blocks_of, count_of, load_blocks, only, tokens_of


@triton.jit
def draw(summary, row, top, temperature, greedy, seed, position, stream):
    """A token from softmax(row / temperature), or the argmax. Of the logits, it reads only the winning block."""
    num_blocks = count_of(row[2], BLOCK)
    score, block = nothing_yet()
    for base in range(0, num_blocks, SCAN):
        blocks, scores, masses = scan_summary(summary, num_blocks, base)
        if not greedy:
            scores = (scores - top) / temperature + tl.log(masses) + gumbel(seed, position, stream, blocks)
        score, block = improve(score, block, scores, blocks)
    tokens, values = tokens_of(only(block)), load_blocks(row, only(block), False)
    if not greedy:
        values = (values - top) / temperature + gumbel(seed, position, stream + 1, tokens)
    return improve(-INF, 0, values, tokens)[1]


@triton.jit
def _residual(target, drafted, from_logits, blocks, ALIGNED: tl.constexpr):
    """max(p - q, 0). Each side is (row, largest logit, total weight, temperature)."""
    row, top, total, temperature = target
    p = weight(load_blocks(row, blocks, ALIGNED), top, temperature) / total
    q_row, top, total, temperature = drafted
    q = load_blocks(q_row, blocks, ALIGNED)
    if from_logits:
        q = weight(q, top, temperature) / total
    left = p - tl.where(q > 0, q, 0.0)
    return tl.where(left > 0, left, 0.0)


@triton.jit
def draw_residual(target, drafted, from_logits, vocab, seed, position, ALIGNED: tl.constexpr):
    """A token from max(p - q, 0), or -1 if nothing is left."""
    score, block = nothing_yet()
    for tile in range(count_of(vocab, TILE)):
        blocks = blocks_of(tile)
        masses = block_sums(_residual(target, drafted, from_logits, blocks, ALIGNED))
        score, block = improve(score, block, tl.log(masses) + gumbel(seed, position, RESIDUAL_STREAM, blocks), blocks)
    tokens, scores = tokens_of(only(block)), tl.log(_residual(target, drafted, from_logits, only(block), False))
    token = improve(-INF, 0, scores + gumbel(seed, position, RESIDUAL_STREAM + 1, tokens), tokens)[1]
    return tl.where(score > -INF, token, -1)
