"""The two-level draw: a Gumbel race between blocks, then one between the tokens of the winner."""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.noise import gumbel
from torch_specops.triton_kernels.portable.values import INF, INT_MAX
from torch_specops.triton_kernels.ranking import improve, nothing_yet, order_key
from torch_specops.triton_kernels.summary import SCAN, load_blocks, weight
from torch_specops.triton_kernels.tiles import BLOCK, TILE, blocks_of, count_of, load_tokens, tokens_of

# The streams of noise. A draw also uses the one after its own.
PLAIN_STREAM, ACCEPTANCE_STREAM, RESIDUAL_STREAM = tl.constexpr(0), tl.constexpr(2), tl.constexpr(3)
# A request's race over its residual is two int64s: the best entry so far, and how many programs have entered.
RACE_WORDS = tl.constexpr(2)
_NO_ENTRY = tl.constexpr(-(2**63))


@triton.jit
def draw(summary, row, stride, vocab, top, heat, greedy, seed, position, stream):
    """A token from softmax(row / heat), or the argmax. Of the logits, it reads only the winning block."""
    num_blocks = count_of(vocab, BLOCK)
    score, block = nothing_yet()
    for base in range(0, num_blocks, SCAN):
        blocks, scores, masses = load_blocks(summary, num_blocks, base)
        if not greedy:
            scores = (scores - top) / heat + tl.log(masses) + gumbel(seed, position, stream, blocks)
        score, block = improve(score, block, scores, blocks)
    tokens = block * BLOCK + tl.arange(0, BLOCK)
    values = load_tokens(row, stride, tokens, vocab, False)
    if not greedy:
        values = (values - top) / heat + gumbel(seed, position, stream + 1, tokens)
    return improve(-INF, 0, values, tokens)[1]


@triton.jit
def open_race(race):
    tl.store(race, tl.full((), _NO_ENTRY, tl.int64))
    tl.store(race + 1, 0)


@triton.jit
def _residual(target, drafted, from_logits, tokens, vocab, ALIGNED: tl.constexpr):
    """max(p - q, 0). Each side is (row, stride, largest logit, total weight, temperature)."""
    row, stride, top, total, heat = target
    p = weight(load_tokens(row, stride, tokens, vocab, ALIGNED), top, heat) / total
    row, stride, top, total, heat = drafted
    q = load_tokens(row, stride, tokens, vocab, ALIGNED)
    if from_logits:
        q = weight(q, top, heat) / total
    left = p - tl.where(q > 0, q, 0.0)
    return tl.where(left > 0, left, 0.0)


@triton.jit
def draw_residual(
    result, race, target, drafted, from_logits, vocab, seed, position, split, splits, ALIGNED: tl.constexpr
):
    """Each of `splits` programs enters its best block in the race, and the last to arrive writes the token.

    If the residual is empty, that program writes nothing and returns true.
    """
    score, block = nothing_yet()
    for tile in range(split, count_of(vocab, TILE), splits):
        blocks = blocks_of(tile)
        masses = tl.sum(_residual(target, drafted, from_logits, tokens_of(blocks), vocab, ALIGNED), 1)
        score, block = improve(score, block, tl.log(masses) + gumbel(seed, position, RESIDUAL_STREAM, blocks), blocks)
    tl.atomic_max(race, (order_key(score).to(tl.int64) << 32) + (INT_MAX - block), mask=score > -INF)
    last = tl.atomic_add(race + 1, 1) == splits - 1
    winner = tl.atomic_add(race, 0)
    if last & (winner != _NO_ENTRY):
        tokens = tl.arange(0, BLOCK) + (INT_MAX - winner.to(tl.int32)) * BLOCK
        scores = tl.log(_residual(target, drafted, from_logits, tokens, vocab, False))
        tl.store(result, improve(-INF, 0, scores + gumbel(seed, position, RESIDUAL_STREAM + 1, tokens), tokens)[1])
    return last & (winner == _NO_ENTRY)
