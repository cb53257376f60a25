"""Counts each request's history, and copies the logits that the step overrides (see `edits.py`)."""

import torch
import triton
import triton.language as tl

from torch_specops.triton_kernels.apply_penalties import table_of
from torch_specops.triton_kernels.edits import EDIT_WORDS, note_counts
from torch_specops.triton_kernels.portable.launch import Call, cdiv, unspecialized
from torch_specops.triton_kernels.portable.penalties import any_penalty, penalties_of
from torch_specops.triton_kernels.portable.plan import (
    LIST_ROW,
    PROMPT_LENGTH,
    drafts_at,
    history_of,
    num_lines,
    planned,
    request_of,
)
from torch_specops.triton_kernels.portable.quads import COPIED, QUAD
from torch_specops.triton_kernels.portable.stop import tokens_until
from torch_specops.triton_kernels.portable.values import INF, load_int, load_token, row_of, to_float
from torch_specops.triton_kernels.tiles import logits_row, shard_access

_IDS = tl.constexpr(256)
_POSITIONS = tl.constexpr(1024)
_CLEARED = tl.constexpr(4096)
# One short of a full byte, which could pass for `COPIED`.
_HIGHEST_COUNT = tl.constexpr(254)

# A request's overrides are one list: drafts, biased tokens, bad words' last tokens, stop ids, then frequent tokens.
# `list_bounds` has these places in it.
_BIAS_START, _FREQUENT_START, _LIST_END, _BOUNDS = map(tl.constexpr, range(4))


def prepare_overrides(call: Call, spare: int) -> None:
    """`count_table` is dead after the first launch. It has room for `spare` logits, for a later one to reuse."""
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
    call.scratch("list_bounds", lines, _BOUNDS.value)
    call.scratch("edits", call["num_rows"], EDIT_WORDS.value, dtype=torch.int64)


@triton.jit
def _count_history(
    own_counts,
    num_words,
    frequent,
    most_frequent,
    history,
    history_format,
    prompt,
    length,
    exactly,
    output_count,
    vocab,
):
    """Clears the words and notes the tokens. If it counts `exactly`, it lists those that outgrow a byte.

    Such a count spills into its neighbours, so the whole word must give way to overrides. Returns the list's full
    length, and stores its first `most_frequent` tokens.
    """
    for base in range(0, num_words, _CLEARED):
        words = base + tl.arange(0, _CLEARED)
        tl.store(tl.multiple_of(own_counts + words, 16), 0, mask=words < num_words // 4 * 4)
    tl.debug_barrier()
    listed = tl.cast(0, tl.int32)
    for stage in range(tl.where(exactly, 2, 1)):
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
    """A token's quad is its place in the list, unless the overrides are whole rows. Of two for a word, one wins."""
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
def count_history_kernel(
    edits, token_counts, token_counts_width, list_bounds, count_table, most_frequent, overrides, overrides_width,
    vocab, plan, batch, num_rows, tokens, tokens_format, tokens_stride,
    repetition, repetition_format, frequency, frequency_format, presence, presence_format,
    bias_ids_width, word_offsets_width, stop_ids_width, min_tokens, min_tokens_format,
):  # fmt: skip
    """A program counts one request's history, and notes its penalties in its rows' edits."""
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        first, end, p, line = request_of(plan, request, batch, num_rows)
        if first < end:
            history, length = history_of(tokens, tokens_stride, plan, request)
            prompt = planned(plan, request, PROMPT_LENGTH)
            own_repetition, own_frequency, own_presence, on = penalties_of(
                repetition, repetition_format, frequency, frequency_format, presence, presence_format, p
            )
            bias_start = tl.where(on, end - first - 1, 0)
            too_short = tokens_until(min_tokens, min_tokens_format, p, (length - prompt).to(tl.int64)) > 0
            frequent_start = bias_start + bias_ids_width + tl.maximum(word_offsets_width - 1, 0)
            frequent_start += tl.where(too_short, stop_ids_width, 0)
            # A request with neither penalties nor overrides pays nothing.
            needed = on | (frequent_start > 0)

            own_counts = row_of(token_counts, token_counts_width, line)
            # Without a frequency penalty any number of uses serves. With too many frequent tokens, none is counted.
            attempts, listed = tl.cast(0, tl.int32), tl.where(needed, most_frequent + 1, 0)
            while listed > most_frequent:
                listed = _count_history(
                    own_counts, token_counts_width, table_of(count_table, overrides_width, line), most_frequent,
                    history, tokens_format, prompt, tl.where(on, length, 0), (own_frequency != 0) & (attempts == 0),
                    tl.where(own_frequency != 0, 1, 3), vocab,
                )  # fmt: skip
                attempts += 1
            bounds = row_of(list_bounds, _BOUNDS, line)
            tl.store(bounds + _BIAS_START, bias_start)
            tl.store(bounds + _FREQUENT_START, frequent_start)
            tl.store(bounds + _LIST_END, frequent_start + listed)
            note_counts(
                edits, first, end, tl.where(needed, own_counts.to(tl.int64), 0), overrides, overrides_width,
                history, tokens_format, prompt, tl.where(attempts > 1, length, 0),
                tl.where(on, own_repetition, 0.0), own_frequency, own_presence,
            )  # fmt: skip


@unspecialized
def copy_overrides_kernel(
    overrides, overrides_width, token_counts, token_counts_width, list_bounds, count_table,
    logits, logits_stride, logits_stride1, logits_width, vocab_start, vocab, plan, batch, num_rows,
    bias_ids, bias_ids_format, bias_ids_stride, bias_ids_width, stop_ids, stop_ids_format, stop_ids_stride,
    word_tokens, word_tokens_format, word_tokens_stride, word_tokens_width,
    word_offsets, word_offsets_format, word_offsets_stride, word_offsets_width,
):  # fmt: skip
    """A program copies, for each row of one request, the quad of every token that a later stage may change."""
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        first, end, p, line = request_of(plan, request, batch, num_rows)
        if first < end:
            bounds, frequent = row_of(list_bounds, _BOUNDS, line), table_of(count_table, overrides_width, line)
            bias_start, frequent_start = tl.load(bounds + _BIAS_START), tl.load(bounds + _FREQUENT_START)
            words_start, total = bias_start + bias_ids_width, tl.load(bounds + _LIST_END)
            stops_start = words_start + tl.maximum(word_offsets_width - 1, 0)
            words, offsets = row_of(word_tokens, word_tokens_stride, p), row_of(word_offsets, word_offsets_stride, p)
            biased, stops = row_of(bias_ids, bias_ids_stride, p), row_of(stop_ids, stop_ids_stride, p)
            for base in range(0, total, _IDS):
                at = base + tl.arange(0, _IDS)
                token = drafts_at(plan, first, first + 1 + bias_start, at)
                token = _listed(biased, bias_ids_format, at, bias_start, words_start, token)
                ends = _listed(offsets, word_offsets_format, at, words_start - 1, stops_start, 0)
                last = tl.where(at < words_start, -1, ends - 1)
                token = _listed(words, word_tokens_format, last, 0, word_tokens_width, token)
                token = _listed(stops, stop_ids_format, at, stops_start, frequent_start, token)
                token = tl.load(frequent + (at - frequent_start), (at >= frequent_start) & (at < total), other=token)
                _copy_quads(
                    token, at, row_of(token_counts, token_counts_width, line), overrides, overrides_width,
                    logits, logits_stride, logits_stride1, logits_width, vocab_start, vocab, first, end,
                )  # fmt: skip


@triton.jit
def _listed(ids, ids_format, at, start, stop, other):
    return load_int(ids, ids_format, at - start, (at >= start) & (at < stop), other)
