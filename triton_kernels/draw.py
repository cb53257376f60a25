"""Gumbel-max sampling in two levels: first among the blocks, then among the tokens of the winner."""

from typing import NamedTuple

import triton
import triton.language as tl

from torch_specops.triton_kernels.block_stats import SCAN, block_sums, scan_stats, weight
from torch_specops.triton_kernels.portable.acceptance import is_whole, mass_of
from torch_specops.triton_kernels.portable.noise import RESIDUAL_STREAM, gumbel
from torch_specops.triton_kernels.portable.values import INF, INT_MAX
from torch_specops.triton_kernels.tiles import (
    BLOCK,
    TILE,
    TILE_BLOCKS,
    EditedRow,
    Row,
    blocks_of,
    count_of,
    load_blocks,
    only,
    tokens_of,
)


class Sampling(NamedTuple):
    """A row's largest logit and temperature, and the key of its noise. A greedy row compares the logits alone."""

    top: tl.tensor
    temperature: tl.tensor
    greedy: tl.tensor
    seed: tl.tensor
    position: tl.tensor
    stream: tl.tensor


class Softmax(NamedTuple):
    row: Row | EditedRow
    top: tl.tensor
    total: tl.tensor
    temperature: tl.tensor


@triton.jit
def improve(best, best_index, scores, indices):
    """The better of (best, best_index) and the best of `scores`, whose indices are all later."""
    top = tl.max(scores)
    index = tl.min(tl.where(scores == top, indices, INT_MAX))
    return tl.where(top > best, top, best), tl.where(top > best, index, best_index)


@triton.jit
def nothing_yet():
    """Where `improve` starts. The index is a real one, so it is safe to use whatever the scores were."""
    return tl.cast(-INF, tl.float32), tl.cast(0, tl.int32)


@triton.jit
def block_scores(sampling, blocks, maxima, masses):
    top, temperature, greedy, seed, position, stream = sampling
    scores = maxima
    if not greedy:
        scores = (maxima - top) / temperature + tl.log(masses) + gumbel(seed, position, stream, blocks)
    return scores


@triton.jit
def token_scores(sampling, tokens, values):
    top, temperature, greedy, seed, position, stream = sampling
    if not greedy:
        values = (values - top) / temperature + gumbel(seed, position, stream + 1, tokens)
    return values


@triton.jit
def best_block(sampling, stats, num_blocks, origin):
    """The winner's place in statistics whose first block is block `origin` of the vocabulary."""
    score, block = nothing_yet()
    for base in range(0, num_blocks, SCAN):
        blocks, maxima, masses = scan_stats(stats, num_blocks, base)
        score, block = improve(score, block, block_scores(sampling, origin + blocks, maxima, masses), blocks)
    return block


@triton.jit
def best_token(sampling, block, values):
    """(score, token) of the winner among a block's logits."""
    tokens = tokens_of(only(block))
    return improve(-INF, 0, token_scores(sampling, tokens, values), tokens)


@triton.jit
def draw(sampling, stats, row):
    """A token from softmax(row / temperature), or the argmax. Of the logits, it reads only the winning block."""
    block = best_block(sampling, stats, count_of(row.size, BLOCK), 0)
    _, token = best_token(sampling, block, load_blocks(row, only(block), False))
    return token


@triton.jit
def _residual(target, drafted, from_logits, blocks, ALIGNED: tl.constexpr):
    """(max(p - q, 0), q) of two `Softmax`es."""
    p = weight(load_blocks(target.row, blocks, ALIGNED), target.top, target.temperature) / target.total
    q = load_blocks(drafted.row, blocks, ALIGNED)
    if from_logits:
        q = weight(q, drafted.top, drafted.temperature) / drafted.total
    left = p - tl.where(q > 0, q, 0.0)
    return tl.where(left > 0, left, 0.0), q


@triton.jit
def draw_residual(target, drafted, from_logits, vocab, seed, position, ALIGNED: tl.constexpr):
    """(a token from max(p - q, 0), or -1 if nothing is left; the mass that is left; whether q is a distribution)."""
    score, block = nothing_yet()
    left = tl.zeros((TILE_BLOCKS,), tl.float32)
    q_mass = left
    for tile in range(count_of(vocab, TILE)):
        blocks = blocks_of(tile)
        residual, q = _residual(target, drafted, from_logits, blocks, ALIGNED)
        q_mass += tl.sum(tl.where(tokens_of(blocks) < vocab, mass_of(q), 0.0), 1)
        masses = block_sums(residual)
        score, block = improve(score, block, tl.log(masses) + gumbel(seed, position, RESIDUAL_STREAM, blocks), blocks)
        left += masses
    tokens = tokens_of(only(block))
    inside, _ = _residual(target, drafted, from_logits, only(block), False)
    _, token = improve(-INF, 0, tl.log(inside) + gumbel(seed, position, RESIDUAL_STREAM + 1, tokens), tokens)
    return tl.where(score > -INF, token, -1), tl.sum(left, 0), (from_logits != 0) | is_whole(tl.sum(q_mass, 0))
