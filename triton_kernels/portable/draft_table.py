"""Finds a context's entry in the draft table, whose layout `reference/draft_table.py` describes."""

import triton
import triton.language as tl

from torch_specops.limits import TABLE_CONTEXTS, TABLE_WORDS
from torch_specops.triton_kernels.portable.lanes import ASCEND
from torch_specops.triton_kernels.portable.noise import threefry
from torch_specops.triton_kernels.portable.values import row_of

CONTEXTS, ENTRY_WORDS = tl.constexpr(TABLE_CONTEXTS), tl.constexpr(TABLE_WORDS)
TOKEN_BITS, TOKEN_MASK, CERTAIN = tl.constexpr(20), tl.constexpr(2**20 - 1), tl.constexpr(2047)


@triton.jit
def _mix(key, token):
    key = (key ^ token) * (0x9E3779B1 - 2**32)
    return key ^ ((key >> 15) & 0x1FFFF)


@triton.jit
def key_and_place(kind, last, second, third, salt, entries):
    """For a text that ends in `third, second, last`, and an int64 salt."""
    key = _mix(tl.cast(0x7F4A7C15, tl.int32), tl.where(kind == 3, second, last))
    key = tl.where(kind < 2, _mix(key, second), key)
    key = tl.where(kind == 0, _mix(key, third), key)
    spot = key
    if salt != 0:
        key, spot = threefry(salt, 0, key), threefry(salt, 1, key)
    unsigned = spot.to(tl.int64) + tl.where(spot < 0, 2**32, 0)
    return key, ((unsigned * entries) >> 32).to(tl.int32)


@triton.jit
def words_of(entry, stride, columns):
    # On Ascend every last dimension is dense, and a vector load must be known to be.
    return entry + columns if ASCEND else row_of(entry, stride, columns)
