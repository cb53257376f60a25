"""Matches the end of a text backwards at a tile of places in a history, all at once.

The match that ends just before a lane's place has the *score* `n * SIZE + preference`, so one maximum finds the longest
and settles ties. Scores are fp32, which Ascend's vector unit orders.
"""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.lanes import ASCEND
from torch_specops.triton_kernels.portable.values import load_token, row_of


@triton.jit
def lanes_a_token(format):
    """Ascend reads only whole runs of words, so there an int64 token takes two lanes."""
    return format if ASCEND else 1


@triton.jit
def unmatched(format, count, latest, SIZE: tl.constexpr):
    """The scores of `count` places, and -1 in the other lanes."""
    lanes, spread = tl.arange(0, SIZE), lanes_a_token(format)
    order = lanes.to(tl.float32)
    is_place = ((lanes & (spread - 1)) == 0) & (order < (count * spread).to(tl.float32))
    return tl.where(is_place, tl.where(latest != 0, 0.0, SIZE - 1.0) + tl.where(latest != 0, 1.0, -1.0) * order, -1.0)


@triton.jit
def extended(scores, n, wanted, history, format, start, count):
    """Makes the matches of n - 1 tokens longer where `wanted` comes before them. The places begin at `start`."""
    lanes, spread = tl.arange(0, scores.shape[0]), lanes_a_token(format)
    first, end = tl.maximum(n - start, 0) * spread, count * spread
    running = (scores >= tl.cast((n - 1) * scores.shape[0], tl.float32)) & (
        lanes.to(tl.float32) >= first.to(tl.float32)
    )
    if not ASCEND:
        running &= (first < end) & (load_token(history, format, start - n + lanes, running) == wanted)
        scores = tl.where(running, scores + scores.shape[0], scores)
    elif first < end:
        seen = tl.load(row_of(history, format, start - n) + lanes, (lanes >= first) & (lanes < end))
        scores = tl.where(running & (seen == wanted), scores + scores.shape[0], scores)
    return scores


@triton.jit
def best_match(scores, format, start, latest):
    """(n, end) of the match `history[end - n:end]` that scores highest."""
    best = tl.max(scores, 0).to(tl.int32)
    lane = tl.where(latest != 0, best % scores.shape[0], scores.shape[0] - 1 - best % scores.shape[0])
    return best // scores.shape[0], start + lane // lanes_a_token(format)
