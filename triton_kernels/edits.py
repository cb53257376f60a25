"""How the step reads a row as if its logits processors had been applied, without writing the logits.

A request has a word in `token_counts` for each *quad* of 4 tokens. Most words hold a byte for each: 0 if the text lacks
the token, else one more than its uses in the output. Each read applies the penalties, the masks and the filter anew.

Any other word names a quad of `overrides`, which has each row's 4 logits in fp32. The ops' own kernels edit these
copies. They are for what a byte cannot say: biases, single bans, drafts, and more than 253 uses. If too many tokens
have that many, which takes an output of about V tokens, each read counts the uses for itself.

`edits` is [R, 16] int64, and tells a reader all of this for its row. An address of 0 means none.
"""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.lanes import LANES, lanes, load_if
from torch_specops.triton_kernels.portable.launch import unspecialized
from torch_specops.triton_kernels.portable.masks import DEAD, NO_GRAMMAR
from torch_specops.triton_kernels.portable.penalties import penalised
from torch_specops.triton_kernels.portable.plan import LIST_ROW, MASK_ROW, cell, rows_of
from torch_specops.triton_kernels.portable.quads import QUAD, quad_in
from torch_specops.triton_kernels.portable.values import INF, load_token, row_of

# The addresses of the request's token counts and the row's overrides, and how many quads those have.
TOKEN_COUNTS, OVERRIDES, NUM_QUADS = map(tl.constexpr, range(3))
# REPETITION is 0 for a request without penalties.
REPETITION, FREQUENCY, PRESENCE = map(tl.constexpr, range(3, 6))
ALLOWED, GRAMMAR, GRAMMAR_STRIDE, GRAMMAR_WORDS = map(tl.constexpr, range(6, 10))
# The only token that the row allows, or -1; and the lowest logit that the filters keep.
FORCED, LOWEST = map(tl.constexpr, range(10, 12))
# The history, and the positions in it whose uses `token_counts` lacks.
HISTORY, HISTORY_FORMAT, COUNT_FROM, COUNT_TO, EDIT_WORDS = map(tl.constexpr, range(12, 17))

# Tokens in the widest access, for 16-bit logits.
GROUP = tl.constexpr(8)


@triton.jit
def edits_address(edits, row):
    return row_of(edits, EDIT_WORDS, row).to(tl.int64)


@triton.jit
def _set_int(edits, rows, column, value, live):
    tl.store(row_of(edits, EDIT_WORDS, rows) + column, value.to(tl.int64), mask=live)


@triton.jit
def set_float(edits, rows, column, value, live):
    _set_int(edits, rows, column, value.to(tl.int32, bitcast=True), live)


@triton.jit
def note_counts(
    edits, first, end, counts_address, overrides, overrides_width, history, history_format, count_from, count_to,
    repetition, frequency, presence,
):  # fmt: skip
    for base in range(first, end, LANES):
        rows, live = base + lanes(), base + lanes() < end
        _set_int(edits, rows, TOKEN_COUNTS, counts_address, live)
        _set_int(edits, rows, OVERRIDES, row_of(overrides, overrides_width, rows), live)
        _set_int(edits, rows, NUM_QUADS, overrides_width // QUAD, live)
        _set_int(edits, rows, HISTORY, history, live)
        _set_int(edits, rows, HISTORY_FORMAT, history_format, live)
        _set_int(edits, rows, COUNT_FROM, count_from, live)
        _set_int(edits, rows, COUNT_TO, count_to, live)
        set_float(edits, rows, REPETITION, repetition, live)
        set_float(edits, rows, FREQUENCY, frequency, live)
        set_float(edits, rows, PRESENCE, presence, live)


@unspecialized
def note_masks_kernel(
    edits, allowed, allowed_width, bitmask, bitmask_stride, bitmask_stride1, bitmask_width, forced, forced_len, vocab,
    plan, batch,
):  # fmt: skip
    """A program notes the masks and the forced token of each row of one request in its edits."""
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        first, end = rows_of(plan, request)
        for base in range(first, end, LANES):
            rows, live = base + lanes(), base + lanes() < end
            list_row, mask_row = load_if(cell(plan, rows, LIST_ROW), live), load_if(cell(plan, rows, MASK_ROW), live)
            # A mask without words bans everything, and may lie at address 0.
            num_words = tl.where(mask_row == DEAD, 0, bitmask_width)
            grammar = tl.where(num_words > 0, row_of(bitmask, bitmask_stride, mask_row).to(tl.int64), 4)
            listed = row_of(allowed, allowed_width, list_row).to(tl.int64)
            token = tl.load(forced + rows, mask=rows < tl.minimum(end, forced_len), other=-1)
            _set_int(edits, rows, ALLOWED, tl.where(list_row < 0, 0, listed), live)
            _set_int(edits, rows, GRAMMAR, tl.where(mask_row == NO_GRAMMAR, 0, grammar), live)
            _set_int(edits, rows, GRAMMAR_STRIDE, bitmask_stride1, live)
            _set_int(edits, rows, GRAMMAR_WORDS, num_words, live)
            _set_int(edits, rows, FORCED, tl.minimum(token, vocab - 1), live)
            set_float(edits, rows, LOWEST, tl.cast(-INF, tl.float32), live)


@triton.jit
def _int_at(own, column):
    return tl.load(own + column).to(tl.int32)


@triton.jit
def _float_at(own, column):
    return _int_at(own, column).to(tl.float32, bitcast=True)


@triton.jit
def allowed_bits(words, stride, num_words, groups):
    """For each run of 8 tokens, the byte of a bitmask that allows them."""
    word = tl.load(row_of(words, stride, groups >> 2), mask=groups >> 2 < num_words, other=0)
    return (word >> ((groups & 3) * GROUP)) & 0xFF


@triton.jit
def _ints_at(address):
    return address.to(tl.pointer_type(tl.int32))


@triton.jit
def _copies(own, words):
    """Where the tokens of these words were copied to, and whether they were."""
    quad = quad_in(words, _int_at(own, NUM_QUADS))
    return tl.load(own + OVERRIDES).to(tl.pointer_type(tl.float32)) + quad * QUAD, quad >= 0


@triton.jit
def copy_of(address, token):
    """The same for one token."""
    own = address.to(tl.pointer_type(tl.int64))
    token_counts = tl.load(own + TOKEN_COUNTS)
    quad, copied = _copies(own, tl.load(_ints_at(token_counts) + token // QUAD, mask=token_counts != 0, other=0))
    return quad + token % QUAD, copied


@triton.jit
def _by_token(first, second):
    """[groups, 8] from its two quads of [groups, 4]. Each thread keeps its own tokens."""
    return tl.reshape(tl.permute(tl.join(first, second), (0, 2, 1)), (first.shape[0], GROUP))


@triton.jit
def _overridden(own, words):
    copies, copied = _copies(own, words)
    pointers = tl.multiple_of(copies[:, None] + tl.arange(0, QUAD)[None, :], [4 * QUAD, 4 * QUAD])
    return tl.load(pointers, mask=copied[:, None]), copied[:, None]


@triton.jit
def _with_penalties_and_overrides(values, groups, vocab, own):
    both = tl.load(
        tl.load(own + TOKEN_COUNTS).to(own.dtype) + groups, mask=groups < (vocab + (GROUP - 1)) // GROUP, other=0
    )
    low, high, places = both.to(tl.int32), (both >> 32).to(tl.int32), tl.arange(0, GROUP)[None, :]
    repetition = _float_at(own, REPETITION)
    if repetition != 0:
        counts = (tl.where(places < QUAD, low[:, None], high[:, None]) >> (8 * (places % QUAD))) & 0xFF
        uses, history = counts - 1, _ints_at(tl.load(own + HISTORY))
        for position in range(_int_at(own, COUNT_FROM), _int_at(own, COUNT_TO)):
            token = load_token(history, tl.load(own + HISTORY_FORMAT), position)
            uses += (groups[:, None] * GROUP + places == token).to(tl.int32)
        lowered = penalised(
            values, uses.to(tl.float32), repetition, _float_at(own, FREQUENCY), _float_at(own, PRESENCE)
        )
        values = tl.where(counts != 0, lowered, values)
    first, has_first = _overridden(own, low)
    second, has_second = _overridden(own, high)
    return tl.where(tl.where(places < QUAD, has_first, has_second), _by_token(first, second), values)


@triton.jit
def edited(values, groups, vocab, address):
    """`values` is [groups, 8] in fp32."""
    if address != 0:
        own, places = address.to(tl.pointer_type(tl.int64)), tl.arange(0, GROUP)[None, :]
        if tl.load(own + TOKEN_COUNTS) != 0:
            values = _with_penalties_and_overrides(values, groups, vocab, own)
        allowed, grammar = tl.load(own + ALLOWED), tl.load(own + GRAMMAR)
        if (allowed | grammar) != 0:
            bits = tl.full(groups.shape, 0xFF, tl.int32)
            if allowed != 0:
                bits = allowed_bits(_ints_at(allowed), 1, (vocab + 31) >> 5, groups)
            if grammar != 0:
                stride, num_words = tl.load(own + GRAMMAR_STRIDE), _int_at(own, GRAMMAR_WORDS)
                bits &= allowed_bits(_ints_at(grammar), stride, num_words, groups)
            values = tl.where((bits[:, None] >> places) & 1 != 0, values, -INF)
        forced = _int_at(own, FORCED)
        if forced >= 0:
            values = tl.where(groups[:, None] * GROUP + places == forced, 0.0, -INF)
        lowest = _float_at(own, LOWEST)
        if lowest > -INF:
            values = tl.where(values < lowest, -INF, values)
    return values
