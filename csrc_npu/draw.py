"""Gumbel-max sampling in two levels, from a row's softmax p or from the residual max(p - q, 0)."""

import triton
import triton.language as tl

from torch_specops.csrc_npu.tiles import TILE, load_tile
from torch_specops.triton_kernels.portable.noise import DRAW_BLOCK, gumbel
from torch_specops.triton_kernels.portable.ranking import first_of, positions
from torch_specops.triton_kernels.portable.values import INF

TILE_BLOCKS = tl.constexpr(TILE.value // DRAW_BLOCK.value)
# A Threefry call costs about the same for 16 lanes as for 256, so the blocks of several tiles share one.
_NOISE_TILES = tl.constexpr(16)


@triton.jit
def _weights(row, lowest, top, divisor, q_row, q_top, q_divisor, q_scale, q_are_logits, base, end, size: tl.constexpr):
    """Unnormalised weights. `q_scale` puts q on their scale, and is 0 for a draw from p itself."""
    values = load_tile(row, base, end, size)
    if lowest is not None:
        values = tl.where(values < lowest, -INF, values)
    weights = tl.exp((values - top) / divisor)
    if q_row is not None:
        if q_scale > 0:
            q = load_tile(q_row, base, end, size)
            if q_are_logits:
                q = tl.exp((q - q_top) / q_divisor)
            weights -= tl.where(q > 0, q, 0.0) * q_scale
            weights = tl.where(weights > 0, weights, 0.0)
    return weights


@triton.jit
def with_noise(log_weights, seed, position, stream, base):
    """The scores of blocks or tokens whose indices begin at `base`."""
    return log_weights + gumbel(seed, position, stream, base + tl.arange(0, log_weights.shape[0]))


@triton.jit
def _gumbel_max(weights, seed, position, stream, base):
    """(score, lane) of the winner."""
    scores = tl.where(weights > 0, with_noise(tl.log(weights), seed, position, stream, base), -INF)
    score = tl.max(scores, 0)
    return score, first_of(scores == score)


@triton.jit
def draw(
    row, size, origin, lowest, top, divisor, q_row, q_top, q_divisor, q_scale, q_are_logits, seed, position, stream
):
    """(token, its score, its block's score, the total weight). The token means nothing if that weight is 0.

    The row begins at block `origin` of the vocabulary. `lowest` filters it, and `q_row` is q; either may be None.
    """
    best, block, total = -INF, 0, 0.0
    for start in range(0, size, _NOISE_TILES * TILE):
        masses = tl.zeros((_NOISE_TILES, TILE_BLOCKS), tl.float32)
        for base in range(start, tl.minimum(start + _NOISE_TILES * TILE, size), TILE):
            weights = _weights(
                row, lowest, top, divisor, q_row, q_top, q_divisor, q_scale, q_are_logits, base, size, TILE
            )
            sums = tl.sum(tl.reshape(weights, (TILE_BLOCKS, DRAW_BLOCK)), 1)
            own = tl.where(positions(_NOISE_TILES) == ((base - start) // TILE).to(tl.float32), 1.0, 0.0)
            masses += own[:, None] * sums[None, :]
        flat_masses = tl.reshape(masses, (_NOISE_TILES * TILE_BLOCKS,))
        score, lane = _gumbel_max(flat_masses, seed, position, stream, origin + start // DRAW_BLOCK)
        best, block = tl.maximum(best, score), tl.where(score > best, start // DRAW_BLOCK + lane, block)
        total += tl.sum(flat_masses, 0)
    base, first = block * DRAW_BLOCK, (origin + block) * DRAW_BLOCK
    inside = _weights(row, lowest, top, divisor, q_row, q_top, q_divisor, q_scale, q_are_logits, base, size, DRAW_BLOCK)
    score, lane = _gumbel_max(inside, seed, position, stream + 1, first)
    return first + lane, score, best, total
