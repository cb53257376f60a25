"""Sets up the edits through which the step reads its rows (see `edits.py`), with one program for each request."""

import torch
import triton
import triton.language as tl

from torch_specops.triton_kernels.edits import (
    ALLOWED,
    EDIT_WORDS,
    FORCED,
    GRAMMAR,
    GRAMMAR_STRIDE,
    GRAMMAR_WORDS,
    PAGES,
    PATCH,
    set_lowest,
)
from torch_specops.triton_kernels.portable.lanes import LANES, lanes, load_if
from torch_specops.triton_kernels.portable.launch import Call, cdiv, unspecialized
from torch_specops.triton_kernels.portable.pages import PAGE
from torch_specops.triton_kernels.portable.penalties import any_penalty
from torch_specops.triton_kernels.portable.plan import (
    LENGTH,
    LIST_ROW,
    MASK_ROW,
    PARAM_SLOT,
    PROMPT_LENGTH,
    SLOT,
    cell,
    drafts_at,
    planned,
    rows_of,
)
from torch_specops.triton_kernels.portable.stop import tokens_until
from torch_specops.triton_kernels.portable.values import INF, load_int, minus_infinity, row_of
from torch_specops.triton_kernels.tiles import count_of, logits_row, shard_access

_IDS = tl.constexpr(512)
_CLEARED = tl.constexpr(4096)
# Entries of `pages` that name no page.
_UNTOUCHED, _CLAIMED = tl.constexpr(-2), tl.constexpr(-1)


def prepare_patch(call: Call) -> None:
    batch, vocab, penalises = call["batch"], call["vocab"], any_penalty(call) is not None
    lists = [call[name] for name in ("stop_ids", "bias_ids", "word_tokens", *["tokens"] * penalises)]
    most_tokens = sum(ids.shape[1] for ids in lists if ids is not None) + call["k"] * penalises
    width = PAGE.value * min(max(most_tokens, 1), cdiv(vocab, PAGE.value))
    call.set(penalises=penalises, plan_column=LIST_ROW.value)
    call.scratch("patch", call["num_rows"], width, dtype=call["logits"].dtype)
    call.scratch("pages", batch, cdiv(vocab, PAGE.value))
    call.scratch("tally", batch, width * penalises)
    call.scratch("allowed", batch, 0 if call["allowed_ids"] is None else cdiv(vocab, 32))
    call.scratch("edits", call["num_rows"], EDIT_WORDS.value, dtype=torch.int64)


@triton.jit
def _copy_pages(
    tokens, used, own_pages, patch, patch_width, logits, stride, stride1, width, start, vocab, first, end,
    ALIGNED: tl.constexpr,
):  # fmt: skip
    """Give each of these tokens' runs the next free page if it has none, and copy it there from every row."""
    groups, known = tokens // PAGE, (tokens >= 0) & (tokens < vocab)
    fresh = known & (tl.atomic_max(own_pages + groups, _CLAIMED, mask=known, sem="relaxed") == _UNTOUCHED)
    page = used + tl.cumsum(fresh.to(tl.int32), 0) - 1
    tl.atomic_max(own_pages + groups, page, mask=fresh, sem="relaxed")
    places = tl.arange(0, PAGE)[None, :]
    for index in range(first, end):
        row = logits_row(logits, stride, stride1, width, None, index)
        sources, inside = shard_access(row, start, groups[:, None] * PAGE + places, ALIGNED)
        values = tl.where(inside, tl.load(sources, mask=inside & fresh[:, None]), minus_infinity(logits))
        copies = tl.multiple_of(row_of(patch, patch_width, index) + (page[:, None] * PAGE + places), [16, 16])
        tl.store(copies, values, mask=fresh[:, None])
    return used + tl.sum(fresh.to(tl.int32), 0)


@unspecialized
def open_patch_kernel(
    edits, patch, patch_width, pages, logits, logits_stride, logits_stride1, logits_width, vocab_start, vocab,
    plan, batch, penalises, tokens, tokens_format, tokens_stride,
    bias_ids, bias_ids_format, bias_ids_stride, bias_ids_width,
    word_tokens, word_tokens_format, word_tokens_stride, word_tokens_width, min_tokens, min_tokens_format,
    stop_ids, stop_ids_format, stop_ids_stride, stop_ids_width, ALIGNED: tl.constexpr,
):  # fmt: skip
    """Copies every token that a later stage may change. A request that has none gets no pages, and pays nothing."""
    num_groups = count_of(vocab, PAGE)
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        first, end = rows_of(plan, request)
        if first < end:
            p, length = planned(plan, request, PARAM_SLOT), planned(plan, request, LENGTH)
            generated = (length - planned(plan, request, PROMPT_LENGTH)).to(tl.int64)
            # The lists as one: the history, the drafts, the biased tokens, the words and the stop ids.
            drafts_start = tl.where(penalises != 0, length, 0)
            bias_start = drafts_start + tl.where(penalises != 0, end - first - 1, 0)
            words_start = bias_start + bias_ids_width
            stops_start = words_start + word_tokens_width
            total = stops_start + tl.where(
                tokens_until(min_tokens, min_tokens_format, p, generated) > 0, stop_ids_width, 0
            )

            own_pages, used = row_of(pages, num_groups, request), tl.cast(0, tl.int32)
            for base in range(0, tl.where(total > 0, num_groups, 0), _CLEARED):
                groups = base + tl.arange(0, _CLEARED)
                tl.store(own_pages + groups, _UNTOUCHED, mask=groups < num_groups)
            tl.debug_barrier()
            history = row_of(tokens, tokens_stride, planned(plan, request, SLOT))
            for base in range(0, total, _IDS):
                at = base + tl.arange(0, _IDS)
                token = drafts_at(plan, first, tl.where(penalises != 0, end, first), at - drafts_start)
                token = load_int(history, tokens_format, at, at < drafts_start, token)
                token = _listed(bias_ids, bias_ids_format, bias_ids_stride, p, at, bias_start, words_start, token)
                token = _listed(
                    word_tokens, word_tokens_format, word_tokens_stride, p, at, words_start, stops_start, token
                )
                token = _listed(stop_ids, stop_ids_format, stop_ids_stride, p, at, stops_start, total, token)
                used = _copy_pages(
                    token, used, own_pages, patch, patch_width, logits, logits_stride, logits_stride1,
                    logits_width, vocab_start, vocab, first, end, ALIGNED,
                )  # fmt: skip
            for base in range(first, end, LANES):
                rows = base + lanes()
                tl.store(
                    row_of(edits, EDIT_WORDS, rows) + PAGES,
                    tl.where(total > 0, own_pages.to(tl.int64), 0),
                    mask=rows < end,
                )
                tl.store(
                    row_of(edits, EDIT_WORDS, rows) + PATCH,
                    row_of(patch, patch_width, rows).to(tl.int64),
                    mask=rows < end,
                )


@triton.jit
def _listed(ids, ids_format, ids_stride, p, at, start, stop, other):
    return load_int(row_of(ids, ids_stride, p), ids_format, at - start, (at >= start) & (at < stop), other)


@unspecialized
def note_masks_kernel(
    edits, allowed, allowed_width, bitmask, bitmask_stride, bitmask_stride1, bitmask_width, forced, forced_len, vocab,
    plan, batch,
):  # fmt: skip
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        first, end = rows_of(plan, request)
        for base in range(first, end, LANES):
            rows = base + lanes()
            own, live = row_of(edits, EDIT_WORDS, rows), rows < end
            list_row, mask_row = load_if(cell(plan, rows, LIST_ROW), live), load_if(cell(plan, rows, MASK_ROW), live)
            # A mask without words bans everything, and may lie at address 0.
            grammar = tl.where(bitmask_width > 0, row_of(bitmask, bitmask_stride, mask_row).to(tl.int64), 4)
            tl.store(
                own + ALLOWED,
                tl.where(list_row < 0, 0, row_of(allowed, allowed_width, list_row).to(tl.int64)),
                mask=live,
            )
            tl.store(own + GRAMMAR, tl.where(mask_row < 0, 0, grammar), mask=live)
            tl.store(own + GRAMMAR_STRIDE, bitmask_stride1, mask=live)
            tl.store(own + GRAMMAR_WORDS, bitmask_width, mask=live)
            token = tl.load(forced + rows, mask=rows < tl.minimum(end, forced_len), other=-1)
            tl.store(own + FORCED, tl.minimum(token, vocab - 1), mask=live)
            set_lowest(edits, rows, tl.cast(-INF, tl.float32), live)
