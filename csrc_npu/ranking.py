"""Takes the best tokens from some rows one by one, without a sort.

The rows are cut into at most GROUPS groups, and the best remaining entry of each group stays on the chip. Taking an
entry rescans only its own group. Ties go to the lower row, then the lower token.
"""

import triton
import triton.language as tl

from torch_specops.csrc_npu.tiles import TILE, first_of, load_tile, nan_as_inf, positions
from torch_specops.triton_kernels.portable.launch import Args, cdiv
from torch_specops.triton_kernels.portable.values import INF

GROUPS = tl.constexpr(256)


def group_sizes(rows: int, vocab: int) -> Args:
    """How many tokens a group holds, and how many groups a row has."""
    span = cdiv(cdiv(vocab, TILE.value), GROUPS.value // rows) * TILE.value
    return {"group_span": span, "row_groups": cdiv(vocab, span)}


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


@triton.jit
def no_leaders():
    """(scores, tokens) of each group's best remaining entry."""
    return tl.full((GROUPS,), -INF, tl.float32), tl.zeros((GROUPS,), tl.float32)


@triton.jit
def refill(scores, tokens, group, row, offset, begin, end, last_score, last_token):
    """Put the group's next entry among the leaders. Its first is the one after (+inf, -1)."""
    score, token = best_after(row, offset, begin, end, last_score, last_token)
    own = positions(GROUPS) == tl.cast(group, tl.float32)
    return tl.where(own, score, scores), tl.where(own, token.to(tl.float32), tokens)


@triton.jit
def leader(scores, tokens):
    """(score, group, token) of the best remaining entry; the score is -inf when none remains."""
    score = tl.max(scores, 0)
    group = first_of(scores == score)
    token = tl.max(tl.where(positions(GROUPS) == group.to(tl.float32), tokens, 0.0), 0)
    return score, group, token.to(tl.int32)
