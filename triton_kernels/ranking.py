"""Finds the best entries without sorting. Best means the highest score, and the lowest index on ties.

To take entries in order, each chunk has a *head*: the best score that it has left. The best head names the chunk that
holds the next entry, and only that chunk is read again.
"""

import triton
import triton.language as tl

from torch_specops.triton_kernels.block_stats import SCAN
from torch_specops.triton_kernels.portable.values import INF, INT_MAX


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
def best_head(heads, num_chunks):
    score, chunk = nothing_yet()
    for base in range(0, num_chunks, SCAN):
        chunks = base + tl.arange(0, SCAN)
        score, chunk = improve(score, chunk, tl.load(heads + chunks, mask=chunks < num_chunks, other=-INF), chunks)
    return score, chunk


@triton.jit
def take(head, scores, indices, score, last_score, last_index):
    """The index of the chunk's entry with this score that comes after the last one taken. Lowers the chunk's head."""
    tied = scores == score
    index = tl.min(tl.where(tied & (indices > tl.where(score < last_score, -1, last_index)), indices, INT_MAX))
    left = tl.max(tl.where((scores < score) | (tied & (indices > index)), scores, -INF))
    # One thread writes the head that all of them read, before and after.
    tl.debug_barrier()
    tl.store(head, left)
    tl.debug_barrier()
    return index


@triton.jit
def value_of_key(key):
    return tl.where(key < 0, -key | ~INT_MAX, key).to(tl.float32, bitcast=True)
