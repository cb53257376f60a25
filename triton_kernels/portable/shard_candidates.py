"""The per-shard candidates that `draw_bids` writes. Each chip samples them by Gumbel-max with its own `draw.py`."""

import triton
import triton.language as tl

from torch_specops.limits import CANDIDATE_FIELDS, CANDIDATE_PIECES
from torch_specops.triton_kernels.portable.noise import DRAW_BLOCK
from torch_specops.triton_kernels.portable.values import row_of

PIECES, _FIELDS = tl.constexpr(CANDIDATE_PIECES), tl.constexpr(CANDIDATE_FIELDS)


@triton.jit
def piece_of(item, vocab):
    """(row, first column, columns) of a row's first block, of those between, or of its last."""
    piece, last = tl.cast(item, tl.int32) % PIECES, tl.maximum(vocab - DRAW_BLOCK, DRAW_BLOCK)
    start = tl.where(piece == 2, last, piece * DRAW_BLOCK)
    return item // PIECES, start, tl.where(piece == 0, DRAW_BLOCK, tl.where(piece == 1, last, vocab)) - start


@triton.jit
def set_candidate(bids, item, top, log_mass, noise, score, token):
    candidate = row_of(bids, _FIELDS, item)
    tl.store(candidate, top)
    tl.store(candidate + 1, log_mass)
    tl.store(candidate + 2, noise)
    tl.store(candidate + 3, score)
    tl.store(candidate + 4, tl.cast(token, tl.float32))
