"""One program for each piece of a row: its maximum, the race between its blocks, and the race inside the winner."""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.noise import DRAW_BLOCK, PLAIN_STREAM, gumbel
from torch_specops.triton_kernels.portable.plan import GREEDY_BELOW
from torch_specops.triton_kernels.portable.values import INF, load_float, load_long, row_of, to_float

_BLOCKS = tl.constexpr(16)
_TILE = tl.constexpr(_BLOCKS.value * DRAW_BLOCK.value)


def draw_bids(call: Call) -> None:
    call.launch(draw_bids_kernel, 3 * call["num_rows"], warps=8)


@triton.jit
def _survivors(row, base, end, lowest, size: tl.constexpr):
    tokens = base + tl.arange(0, size)
    values = to_float(tl.load(row + tokens, mask=tokens < end, other=-INF))
    return tl.where(values < lowest, -INF, values)


@triton.jit
def _winner(scores):
    """(the best score, a flag on its first lane, that lane). Lanes are fp32, which Ascend's vector unit orders."""
    best, lanes = tl.max(scores, 0), tl.arange(0, scores.shape[0]).to(tl.float32)
    lane = tl.min(tl.where(scores == best, lanes, 1.0 * scores.shape[0] - 1), 0)
    return best, lanes == lane, lane.to(tl.int32)


@unspecialized
def draw_bids_kernel(
    bids, logits, logits_stride, num_rows, vocab, first_block, lowest, lowest_format, temperature, temperature_format,
    seeds, seeds_format, positions, positions_format,
):  # fmt: skip
    for item in range(tl.program_id(0), 3 * num_rows, tl.num_programs(0)):
        index, piece, last = item // 3, item % 3, tl.maximum(vocab - DRAW_BLOCK, DRAW_BLOCK)
        start = tl.where(piece == 2, last, piece * DRAW_BLOCK)
        end = tl.where(piece == 0, DRAW_BLOCK, tl.where(piece == 1, last, vocab))
        row, floor = row_of(logits, logits_stride, index), load_float(lowest, lowest_format, index, 0.0)
        top = -INF
        for base in range(start, end, _TILE):
            values = _survivors(row, base, end, floor, _TILE)
            top = tl.maximum(top, tl.max(tl.where(values < INF, values, INF), 0))

        log_mass, noise, score, token = 0.0, 0.0, 0.0, 0
        if (top > -INF) & (top < INF):
            divisor = load_float(temperature, temperature_format, index, 0.0)
            seed, position = load_long(seeds, seeds_format, index), load_long(positions, positions_format, index)
            # A greedy row is a race between its largest logits alone, without noise.
            greedy = divisor < GREEDY_BELOW
            divisor, loudness = tl.where(greedy, 1.0, divisor), tl.where(greedy, 0.0, 1.0)
            floor = tl.where(greedy, top, floor)
            best, chosen = -INF, start
            for base in range(start, end, _TILE):
                weights = tl.exp((_survivors(row, base, end, floor, _TILE) - top) / divisor)
                masses = tl.sum(tl.reshape(weights, (_BLOCKS, DRAW_BLOCK)), 1)
                noises = gumbel(seed, position, PLAIN_STREAM, first_block + base // DRAW_BLOCK + tl.arange(0, _BLOCKS))
                scores = tl.where(masses > 0, (tl.log(masses) + noises) * loudness, -INF)
                own, flags, lane = _winner(scores)
                noise = tl.where(own > best, tl.sum(tl.where(flags, noises, 0.0), 0) * loudness, noise)
                best, chosen = tl.maximum(best, own), tl.where(own > best, base + lane * DRAW_BLOCK, chosen)
            first = first_block * DRAW_BLOCK + chosen
            x = (_survivors(row, chosen, end, floor, DRAW_BLOCK) - top) / divisor
            noises = gumbel(seed, position, PLAIN_STREAM + 1, first + tl.arange(0, DRAW_BLOCK))
            score, _, lane = _winner(x + noises * loudness)
            log_mass, token = best - noise, first + lane
        bid = row_of(bids, 5, item)
        tl.store(bid, top)
        tl.store(bid + 1, log_mass)
        tl.store(bid + 2, noise)
        tl.store(bid + 3, score)
        tl.store(bid + 4, tl.cast(token, tl.float32))
