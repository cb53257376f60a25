"""How the step reads a row as if its controls had been applied, without writing the logits.

`edits` is [R, 8] int64, mostly addresses, of which 0 means none. Biases, penalties and single bans are made in
`patch`, which holds a copy of each run of 8 tokens that any of them touches. Masks and the cut act on each read.
"""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.pages import PAGE
from torch_specops.triton_kernels.portable.values import INF, row_of, to_float

PAGES = tl.constexpr(0)  # The request's row of `pages`.
PATCH = tl.constexpr(1)
ALLOWED = tl.constexpr(2)
GRAMMAR = tl.constexpr(3)
GRAMMAR_STRIDE = tl.constexpr(4)
GRAMMAR_WORDS = tl.constexpr(5)
LOWEST = tl.constexpr(6)  # The bits of the lowest logit that the cuts keep.
FORCED = tl.constexpr(7)  # The only token that the row allows, or -1.
EDIT_WORDS = tl.constexpr(8)


@triton.jit
def edits_address(edits, row):
    return row_of(edits, EDIT_WORDS, row).to(tl.int64)


@triton.jit
def set_lowest(edits, rows, lowest, live):
    tl.store(row_of(edits, EDIT_WORDS, rows) + LOWEST, lowest.to(tl.int32, bitcast=True).to(tl.int64), mask=live)


@triton.jit
def allowed_bits(words, stride, num_words, groups):
    """For each run of 8 tokens, the byte of a bitmask that allows them."""
    word = tl.load(row_of(words, stride, groups >> 2), mask=groups >> 2 < num_words, other=0)
    return (word >> ((groups & 3) * PAGE)) & 0xFF


@triton.jit
def _ints_at(address):
    return address.to(tl.pointer_type(tl.int32))


@triton.jit
def patch_of(address, like, groups, vocab):
    """Where these runs of 8 tokens were copied to, and whether they were."""
    own = address.to(tl.pointer_type(tl.int64))
    pages, num_groups = tl.load(own + PAGES), (vocab + (PAGE - 1)) // PAGE
    page = tl.load(_ints_at(pages) + groups, mask=groups < tl.where(pages != 0, num_groups, 0), other=-1)
    return tl.load(own + PATCH).to(like.dtype) + page * PAGE, page >= 0


@triton.jit
def edited(values, groups, like, vocab, address):
    """`values` is [groups, 8] in fp32, of a row that `like` points to."""
    if address != 0:
        own, places = address.to(tl.pointer_type(tl.int64)), tl.arange(0, PAGE)[None, :]
        if tl.load(own + PAGES) != 0:
            copies, copied = patch_of(address, like, groups, vocab)
            patched = tl.load(tl.multiple_of(copies[:, None] + places, [16, 16]), mask=copied[:, None])
            values = tl.where(copied[:, None], to_float(patched), values)
        allowed, grammar = tl.load(own + ALLOWED), tl.load(own + GRAMMAR)
        if (allowed | grammar) != 0:
            bits = tl.full(groups.shape, 0xFF, tl.int32)
            if allowed != 0:
                bits = allowed_bits(_ints_at(allowed), 1, (vocab + 31) >> 5, groups)
            if grammar != 0:
                stride, num_words = tl.load(own + GRAMMAR_STRIDE), tl.load(own + GRAMMAR_WORDS).to(tl.int32)
                bits &= allowed_bits(_ints_at(grammar), stride, num_words, groups)
            values = tl.where((bits[:, None] >> places) & 1 != 0, values, -INF)
        forced = tl.load(own + FORCED).to(tl.int32)
        if forced >= 0:
            values = tl.where(groups[:, None] * PAGE + places == forced, 0.0, -INF)
        lowest = tl.load(own + LOWEST).to(tl.int32).to(tl.float32, bitcast=True)
        if lowest > -INF:
            values = tl.where(values < lowest, -INF, values)
    return values
