"""Takes the best tokens of a row one by one, without a sort. Ties go to the lower token."""

import triton
import triton.language as tl

from torch_specops.csrc_npu.tiles import TILE, load_tile, nan_as_inf
from torch_specops.triton_kernels.portable.ranking import first_of, positions
from torch_specops.triton_kernels.portable.values import INF


@triton.jit
def best_after(row, offset, begin, end, last_score, last_token):
    """(score, token) of the best of `offset + row[begin:end]` that ranks after the given one. NaN scores +inf."""
    best, token = -INF, 0
    for base in range(begin, end, TILE):
        scores = nan_as_inf(load_tile(row, base, end) + offset)
        later = positions(TILE) > tl.cast(last_token - base, tl.float32)
        scores = tl.where((scores < last_score) | ((scores == last_score) & later), scores, -INF)
        top = tl.max(scores, 0)
        if top > best:
            best, token = top, base + first_of(scores == top)
    return best, token
