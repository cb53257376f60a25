"""Three launches: plan; find each row's entries; average the rows into them, in order."""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.draft_table import (
    CERTAIN,
    CONTEXTS,
    ENTRY_WORDS,
    TOKEN_BITS,
    TOKEN_MASK,
    key_and_place,
    words_of,
)
from torch_specops.triton_kernels.portable.lanes import LANES, any_lane, lanes, load_if, store_if, wait_for_loads
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.plan import DEPTH, PARAM_ROW, PARENT, TOKEN, history_of, plan_rows, planned
from torch_specops.triton_kernels.portable.values import entry_of, load_int, load_long, row_of

_ITEMS = tl.constexpr(1024)
# Each share scans all the places, so their number is fixed for the time to stay linear.
_MAX_SHARES = 256


def update_draft_table_(call: Call) -> None:
    batch, rows_each, _ = call["top_ids"].shape
    items = batch * rows_each * CONTEXTS.value
    shares = min(1 << (items // 2).bit_length(), _MAX_SHARES)
    call.set(batch=batch, num_rows=batch * rows_each, rows_each=rows_each, items=items)
    call.set(shares=shares, entries=call["table"].shape[1])
    plan_rows(call, None if call["salts"] is None else "salts")
    call.scratch("words", call["num_rows"], ENTRY_WORDS.value)
    call.scratch("places", items)
    call.scratch("keys", items)
    call.launch(weigh_rows_kernel, call["num_rows"])
    call.launch(average_rows_kernel, shares if items else 0, writes=("table",), warps=4)


@triton.jit
def _token_before(back, row, history, history_format, length, plan):
    """`back` places before the row's own token, or -1."""
    for _ in range(back):
        length -= tl.where(planned(plan, row, DEPTH) > 0, 0, 1)
        row = planned(plan, row, PARENT)
    earlier = load_int(history, history_format, length - 1, length > 0, -1)
    return tl.where(planned(plan, row, DEPTH) > 0, planned(plan, row, TOKEN), earlier)


@unspecialized
def weigh_rows_kernel(
    words, places, keys, plan, num_rows, rows_each, entries, tokens, tokens_format, tokens_stride, salts, salts_format,
    top_ids, top_ids_format, top_ids_stride, top_ids_stride1, top_ids_width,
    top_logprobs, top_logprobs_stride, top_logprobs_stride1, top_logprobs_stride2,
):  # fmt: skip
    """A program packs a row's predictions as an entry's words, and finds the key and place of its four contexts.

    Each (row, kind of context) is an *item*. Its place is -1 if the row predicts nothing.
    """
    for row in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        request, node, live = row // rows_each, row % rows_each, planned(plan, row, DEPTH) >= 0
        ids = entry_of(top_ids, top_ids_stride, top_ids_stride1, request, node)
        logprobs = entry_of(top_logprobs, top_logprobs_stride, top_logprobs_stride1, request, node)
        predicts = 0
        for base in range(0, ENTRY_WORDS, LANES):
            columns = base + lanes()
            given = live & (columns < top_ids_width)
            token = load_int(ids, top_ids_format, columns, given, -1)
            logprob = load_if(row_of(logprobs, top_logprobs_stride2, columns), given)
            kept = (token >= 0) & (token <= TOKEN_MASK) & (logprob > -8.0)
            step = (-16.0 * tl.where(kept & (logprob < 0), logprob, 0.0)).to(tl.int32)
            weight = (tl.exp(step.to(tl.float32) * -0.0625) * CERTAIN + 0.5).to(tl.int32)
            word = tl.where(kept, (weight << TOKEN_BITS) | token, 0)
            store_if(row_of(words, ENTRY_WORDS, row) + columns, word, columns < ENTRY_WORDS)
            predicts = tl.where(any_lane(kept), 1, predicts)
        history, length = history_of(tokens, tokens_stride, plan, request)
        last = _token_before(0, row, history, tokens_format, length, plan)
        second = _token_before(1, row, history, tokens_format, length, plan)
        third = _token_before(2, row, history, tokens_format, length, plan)
        salt = load_long(salts, salts_format, planned(plan, row, PARAM_ROW), live)
        for kind in range(CONTEXTS):
            key, place = key_and_place(kind, last, second, third, salt, entries)
            tl.store(keys + row * CONTEXTS + kind, key)
            tl.store(places + row * CONTEXTS + kind, tl.where(predicts != 0, place, -1))


@triton.jit
def _average_into(entry, stride, key, row_words):
    """The entry's words and the row's lie side by side, each compared with all. fp32 holds either half exactly."""
    columns = tl.arange(0, 2 * ENTRY_WORDS)
    order = columns.to(tl.float32)
    entry = words_of(entry, stride, columns)
    old = tl.load(entry, mask=columns < ENTRY_WORDS, other=0)
    new = tl.load(row_words - ENTRY_WORDS + columns, mask=columns >= ENTRY_WORDS, other=0)
    held = tl.max(tl.where((columns == 0) & (old == key), 1.0, 0.0), 0)
    words = tl.where(order < ENTRY_WORDS, tl.where(order * held > 0, old, 0), new)
    token, weight = (words & TOKEN_MASK).to(tl.float32), (words >> TOKEN_BITS).to(tl.float32)

    same = token[:, None] == token[None, :]
    pooled = tl.sum(tl.where(same, weight[None, :], 0.0), 1) * (1.0 - 0.5 * held)
    first = tl.min(tl.where(same, order[None, :], 2.0 * ENTRY_WORDS), 1) == order
    weight = tl.where(first, tl.minimum(tl.floor(pooled), 1.0 * CERTAIN), 0.0)

    ahead = tl.where(
        weight[None, :] == weight[:, None], token[None, :] - token[:, None], weight[None, :] - weight[:, None]
    )
    column = tl.where(weight > 0, 1.0 + tl.sum(tl.where(ahead > 0, 1.0, 0.0), 1), -1.0)
    goes_here = order[:, None] == column[None, :]
    token = tl.sum(tl.where(goes_here, token[None, :], 0.0), 1).to(tl.int32)
    weight = tl.sum(tl.where(goes_here, weight[None, :], 0.0), 1).to(tl.int32)
    wait_for_loads()
    tl.store(entry, tl.where(columns == 0, key, (weight << TOKEN_BITS) | token), mask=columns < ENTRY_WORDS)


@unspecialized
def average_rows_kernel(table, table_stride, table_stride1, table_stride2, words, places, keys, items, shares):
    """A program owns a share of the table's places, and averages the items that go there into them, in order.

    So no two programs meet, and their order cannot matter.
    """
    for share in range(tl.program_id(0), shares, tl.num_programs(0)):
        for base in range(0, items, _ITEMS):
            numbers = tl.arange(0, _ITEMS)
            found = tl.load(places + base + numbers, mask=numbers < items - base, other=-1)
            own = tl.where(((found & (shares - 1)) == share) & (found != -1), numbers.to(tl.float32), 1.0 * _ITEMS)
            lowest = tl.min(own, 0)
            while lowest < _ITEMS:
                item = base + lowest.to(tl.int32)
                entry = entry_of(table, table_stride, table_stride1, item % CONTEXTS, tl.load(places + item))
                _average_into(entry, table_stride2, tl.load(keys + item), row_of(words, ENTRY_WORDS, item // CONTEXTS))
                # The next row may go to the same entry.
                tl.debug_barrier()
                lowest = tl.min(tl.where(own > lowest, own, 1.0 * _ITEMS), 0)
