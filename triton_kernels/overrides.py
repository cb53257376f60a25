"""Sets up the edits through which the step reads its rows (see `edits.py`), with one program for each request."""

import torch
import triton
import triton.language as tl

from torch_specops.triton_kernels.apply_penalties import table_of
from torch_specops.triton_kernels.edits import (
    ALLOWED,
    COUNT_FROM,
    COUNT_TO,
    EDIT_WORDS,
    FORCED,
    FREQUENCY,
    GRAMMAR,
    GRAMMAR_STRIDE,
    GRAMMAR_WORDS,
    HISTORY,
    HISTORY_FORMAT,
    LOWEST,
    NUM_QUADS,
    OVERRIDES,
    PRESENCE,
    REPETITION,
    TOKEN_COUNTS,
    set_float,
)
from torch_specops.triton_kernels.portable.lanes import LANES, lanes, load_if
from torch_specops.triton_kernels.portable.launch import Call, cdiv, unspecialized
from torch_specops.triton_kernels.portable.penalties import any_penalty, penalties_of
from torch_specops.triton_kernels.portable.plan import (
    LENGTH,
    LIST_ROW,
    MASK_ROW,
    PARAM_SLOT,
    PROMPT_LENGTH,
    SLOT,
    cell,
    drafts_at,
    line_of,
    num_lines,
    planned,
    rows_of,
)
from torch_specops.triton_kernels.portable.quads import COPIED, QUAD
from torch_specops.triton_kernels.portable.stop import tokens_until
from torch_specops.triton_kernels.portable.values import INF, load_int, load_token, row_of, to_float
from torch_specops.triton_kernels.tiles import logits_row, shard_access

_IDS = tl.constexpr(256)
_POSITIONS = tl.constexpr(1024)
_CLEARED = tl.constexpr(4096)
# The highest mark, since a full byte could pass for `COPIED`.
_HIGHEST_COUNT = tl.constexpr(254)


def prepare_overrides(call: Call, spare: int) -> None:
    """The tally is dead after the first launch. It has room for `spare` logits, so that a later one can reuse it."""
    lines, vocab = num_lines(call), call["vocab"]
    penalises = any_penalty(call) is not None
    # No more than the history can hold, and few enough that the scratch stays within the size of the logits.
    frequent = (
        0 if call["frequency"] is None else min(call["tokens"].shape[1] // (_HIGHEST_COUNT.value - 1), vocab // 256)
    )
    listed = sum(call[name].shape[1] for name in ("stop_ids", "bias_ids", "word_offsets") if call[name] is not None)
    width = QUAD.value * min(max(listed + call["k"] * penalises + frequent, 1), cdiv(vocab, QUAD.value))
    call.set(plan_column=LIST_ROW.value, most_frequent=frequent)
    call.scratch("overrides", call["num_rows"], width, dtype=torch.float32)
    call.scratch("token_counts", lines, 4 * cdiv(vocab, 4 * QUAD.value))
    call.scratch("count_table", max(lines * width * penalises, spare), dtype=torch.float32)
    call.scratch("allowed", lines, 0 if call["allowed_ids"] is None else cdiv(vocab, 32))
    call.scratch("edits", call["num_rows"], EDIT_WORDS.value, dtype=torch.int64)


@triton.jit
def _count_history(
    own_counts, num_words, frequent, most_frequent, history, history_format, prompt, length, counts, output_count, vocab
):
    """Clears the words and marks the tokens. If it `counts` their uses, it lists those that outgrow a mark.

    Such a mark spills into its neighbours, so the whole word must give way to a page. Returns the list's full length,
    and stores its first `most_frequent` tokens.
    """
    for base in range(0, num_words, _CLEARED):
        words = base + tl.arange(0, _CLEARED)
        tl.store(tl.multiple_of(own_counts + words, 16), 0, mask=words < num_words // 4 * 4)
    tl.debug_barrier()
    listed = tl.cast(0, tl.int32)
    for stage in range(tl.where(counts, 2, 1)):
        for base in range(stage * prompt, length, _POSITIONS):
            positions = base + tl.arange(0, _POSITIONS)
            token = load_token(history, history_format, positions, positions < length)
            known = (positions < length) & (token >= 0) & (token < vocab)
            word, shift = own_counts + token // QUAD, 8 * (token & (QUAD - 1))
            if stage == 0:
                tl.atomic_or(word, tl.where(positions < prompt, 1, output_count) << shift, mask=known, sem="relaxed")
            else:
                before = tl.atomic_add(word, 1 << shift, mask=known, sem="relaxed")
                full = (known & ((before >> shift) & 0xFF == _HIGHEST_COUNT)).to(tl.int32)
                place = listed + tl.cumsum(full, 0) - 1
                tl.store(frequent + place, token, mask=(full != 0) & (place < most_frequent))
                listed += tl.sum(full, 0)
        tl.debug_barrier()
    return listed


@triton.jit
def _copy_quads(
    tokens, places, own_counts, overrides, overrides_width, logits, stride, stride1, width, start, vocab, first, end
):
    """A token's page is its place in the list, unless the patch holds whole rows. Of two for a word, either serves."""
    words, known = tokens // QUAD, (tokens >= 0) & (tokens < vocab)
    quad, offsets = tl.where(overrides_width < vocab, places, words), tl.arange(0, QUAD)[None, :]
    tl.store(own_counts + words, quad + COPIED, mask=known)
    for index in range(first, end):
        row = logits_row(logits, stride, stride1, width, None, index)
        sources, inside = shard_access(row, start, words[:, None] * QUAD + offsets, False)
        values = tl.where(inside, to_float(tl.load(sources, mask=inside & known[:, None])), -INF)
        tl.store(
            row_of(overrides, overrides_width, index) + (quad[:, None] * QUAD + offsets), values, mask=known[:, None]
        )
    tl.debug_barrier()


@unspecialized
def open_overrides_kernel(
    edits, overrides, overrides_width, token_counts, token_counts_width, count_table, most_frequent,
    logits, logits_stride, logits_stride1, logits_width, vocab_start, vocab, plan, batch, num_rows,
    tokens, tokens_format, tokens_stride, repetition, repetition_format, frequency, frequency_format,
    presence, presence_format, bias_ids, bias_ids_format, bias_ids_stride, bias_ids_width,
    word_tokens, word_tokens_format, word_tokens_stride, word_tokens_width,
    word_offsets, word_offsets_format, word_offsets_stride, word_offsets_width, min_tokens, min_tokens_format,
    stop_ids, stop_ids_format, stop_ids_stride, stop_ids_width,
):  # fmt: skip
    """Marks the history, and copies every token that a later stage may change. A request with neither pays nothing."""
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        first, end = rows_of(plan, request)
        if first < end:
            p, line = planned(plan, request, PARAM_SLOT), line_of(plan, request, batch, num_rows)
            length, prompt = planned(plan, request, LENGTH), planned(plan, request, PROMPT_LENGTH)
            factor, each, once, on = penalties_of(
                repetition, repetition_format, frequency, frequency_format, presence, presence_format, p
            )
            # The lists as one: drafts, biased tokens, the words' last tokens, stop ids and frequent tokens.
            bias_start = tl.where(on, end - first - 1, 0)
            words_start = bias_start + bias_ids_width
            stops_start = words_start + tl.maximum(word_offsets_width - 1, 0)
            too_short = tokens_until(min_tokens, min_tokens_format, p, (length - prompt).to(tl.int64)) > 0
            frequent_start = stops_start + tl.where(too_short, stop_ids_width, 0)
            paged = on | (frequent_start > 0)

            own_counts, frequent = (
                row_of(token_counts, token_counts_width, line),
                table_of(count_table, overrides_width, line),
            )
            history = row_of(tokens, tokens_stride, planned(plan, request, SLOT))
            # Without a frequency penalty any number of uses serves. With too many frequent tokens, none is counted.
            attempts, listed = tl.cast(0, tl.int32), tl.where(paged, most_frequent + 1, 0)
            while listed > most_frequent:
                listed = _count_history(
                    own_counts, token_counts_width, frequent, most_frequent, history, tokens_format, prompt,
                    tl.where(on, length, 0), (each != 0) & (attempts == 0), tl.where(each != 0, 1, 3), vocab,
                )  # fmt: skip
                attempts += 1
            total = frequent_start + listed
            for base in range(0, total, _IDS):
                at = base + tl.arange(0, _IDS)
                token = drafts_at(plan, first, first + 1 + bias_start, at)
                token = _listed(bias_ids, bias_ids_format, bias_ids_stride, p, at, bias_start, words_start, token)
                ends = _listed(
                    word_offsets, word_offsets_format, word_offsets_stride, p, at, words_start - 1, stops_start, 0
                )
                last = tl.where(at < words_start, -1, ends - 1)
                token = _listed(
                    word_tokens, word_tokens_format, word_tokens_stride, p, last, 0, word_tokens_width, token
                )
                token = _listed(stop_ids, stop_ids_format, stop_ids_stride, p, at, stops_start, frequent_start, token)
                token = tl.load(
                    frequent + (at - frequent_start), mask=(at >= frequent_start) & (at < total), other=token
                )
                _copy_quads(
                    token, at, own_counts, overrides, overrides_width, logits, logits_stride, logits_stride1,
                    logits_width, vocab_start, vocab, first, end,
                )  # fmt: skip
            for base in range(first, end, LANES):
                rows = base + lanes()
                own, live = row_of(edits, EDIT_WORDS, rows), rows < end
                tl.store(own + TOKEN_COUNTS, tl.where(paged, own_counts.to(tl.int64), 0), mask=live)
                tl.store(own + OVERRIDES, row_of(overrides, overrides_width, rows).to(tl.int64), mask=live)
                tl.store(own + NUM_QUADS, overrides_width // QUAD, mask=live)
                tl.store(own + HISTORY, history.to(tl.int64), mask=live)
                tl.store(own + HISTORY_FORMAT, tokens_format, mask=live)
                tl.store(own + COUNT_FROM, prompt, mask=live)
                tl.store(own + COUNT_TO, tl.where(attempts > 1, length, 0), mask=live)
                set_float(edits, rows, REPETITION, tl.where(on, factor, 0.0), live)
                set_float(edits, rows, FREQUENCY, each, live)
                set_float(edits, rows, PRESENCE, once, live)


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
            set_float(edits, rows, LOWEST, tl.cast(-INF, tl.float32), live)
