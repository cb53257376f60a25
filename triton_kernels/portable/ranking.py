"""Finds the best entries without sorting. Best means the highest score, and the lowest index on ties.

To take entries in order, each chunk has a *head*: the best score that it has left. The best head names the chunk that
holds the next entry, and only that chunk is read again.
"""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.values import INF

_HEADS = tl.constexpr(512)


@triton.jit
def positions(size: tl.constexpr):
    """As fp32, since Ascend's vector unit orders only floats."""
    return tl.arange(0, size).to(tl.float32)


@triton.jit
def first_of(flags):
    """The first true lane as int32, or the number of lanes. Ascend's library has no argmax."""
    return tl.min(tl.where(flags, positions(flags.shape[0]), 1.0 * flags.shape[0]), 0).to(tl.int32)


@triton.jit
def best_head(heads, num_chunks):
    """(score, chunk). The chunk is a real one whatever the scores were."""
    score, chunk = tl.cast(-INF, tl.float32), tl.cast(0, tl.int32)
    for base in range(0, num_chunks, _HEADS):
        chunks = base + tl.arange(0, _HEADS)
        own = tl.load(heads + chunks, mask=chunks < num_chunks, other=-INF)
        top = tl.max(own, 0)
        score, chunk = tl.where(top > score, top, score), tl.where(top > score, base + first_of(own == top), chunk)
    return score, chunk


@triton.jit
def take(head, scores, base, score, last_score, last_index):
    """The index of the entry with this score that comes after the last one taken. Lowers the chunk's head.

    `scores` are those of the chunk's entries, whose indices begin at `base`.
    """
    lanes, tied = positions(scores.shape[0]), scores == score
    lane = first_of(tied & (lanes > tl.where(score < last_score, -1, last_index - base).to(tl.float32)))
    left = tl.max(tl.where((scores < score) | (tied & (lanes > lane.to(tl.float32))), scores, -INF), 0)
    # One thread writes the head that all of them read, before and after.
    tl.debug_barrier()
    tl.store(head, left)
    tl.debug_barrier()
    return base + lane
