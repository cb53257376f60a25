"""The two-level Gumbel draw, from a row's softmax p or from the residual max(p - q, 0)."""

import triton
import triton.language as tl

from torch_specops.csrc_npu.tiles import TILE, any_of, first_of, positions
from torch_specops.triton_kernels.portable.noise import DRAW_BLOCK, gumbel
from torch_specops.triton_kernels.portable.values import INF

_TILE_BLOCKS = tl.constexpr(TILE.value // DRAW_BLOCK.value)
# A Threefry call costs about the same for 16 lanes as for 256, so the blocks of several tiles share one.
_RACE_TILES = tl.constexpr(16)


@triton.jit
def _weights(row, top, divisor, q_row, q_top, q_divisor, q_scale, q_are_logits, base, vocab, size: tl.constexpr):
    """Unnormalised weights. `q_scale` puts q on their scale, and is 0 for a draw from p itself."""
    tokens = base + tl.arange(0, size)
    weights = tl.exp((tl.load(row + tokens, tokens < vocab, other=-INF).to(tl.float32) - top) / divisor)
    if q_scale > 0:
        q = tl.load(q_row + tokens, tokens < vocab, other=-INF).to(tl.float32)
        if q_are_logits:
            q = tl.exp((q - q_top) / q_divisor)
        weights -= tl.where(q > 0, q, 0.0) * q_scale
        weights = tl.where(weights > 0, weights, 0.0)
    return weights


@triton.jit
def has_residual(row, vocab, top, divisor, q_row, q_top, q_divisor, q_scale, q_are_logits):
    base, found = 0, False
    while (base < vocab) & (found == 0):
        found = any_of(
            _weights(row, top, divisor, q_row, q_top, q_divisor, q_scale, q_are_logits, base, vocab, TILE) > 0
        )
        base += TILE
    return found


@triton.jit
def _race(weights, seed, position, stream, base):
    """(score, index) of the winner, for weights whose indices begin at `base`."""
    noise = gumbel(seed, position, stream, base + tl.arange(0, weights.shape[0]))
    scores = tl.where(weights > 0, tl.log(weights) + noise, -INF)
    score = tl.max(scores, 0)
    return score, base + first_of(scores == score)


@triton.jit
def draw(row, vocab, top, divisor, q_row, q_top, q_divisor, q_scale, q_are_logits, seed, position, stream):
    best, block = -INF, 0
    for start in range(0, vocab, _RACE_TILES * TILE):
        masses = tl.zeros((_RACE_TILES, _TILE_BLOCKS), tl.float32)
        for base in range(start, tl.minimum(start + _RACE_TILES * TILE, vocab), TILE):
            weights = _weights(row, top, divisor, q_row, q_top, q_divisor, q_scale, q_are_logits, base, vocab, TILE)
            sums = tl.sum(tl.reshape(weights, (_TILE_BLOCKS, DRAW_BLOCK)), 1)
            own = tl.where(positions(_RACE_TILES) == ((base - start) // TILE).to(tl.float32), 1.0, 0.0)
            masses += own[:, None] * sums[None, :]
        flat_masses = tl.reshape(masses, (_RACE_TILES * _TILE_BLOCKS,))
        score, winner = _race(flat_masses, seed, position, stream, start // DRAW_BLOCK)
        best, block = tl.maximum(best, score), tl.where(score > best, winner, block)
    first = block * DRAW_BLOCK
    inside = _weights(row, top, divisor, q_row, q_top, q_divisor, q_scale, q_are_logits, first, vocab, DRAW_BLOCK)
    _, token = _race(inside, seed, position, stream + 1, first)
    return token
