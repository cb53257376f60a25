"""One stage counts each request's tokens in a table; the next changes each counted token's logits once.

The table is never filled: only the entries of tokens that occur are written or read, so the work follows the history
and not the vocabulary. In the step both stages see only the tokens that have overrides (see `edits.py`).
"""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.launch import Call, cdiv, own_work, unspecialized
from torch_specops.triton_kernels.portable.penalties import any_penalty, penalised, penalties_of
from torch_specops.triton_kernels.portable.plan import (
    DEPTH,
    PARENT,
    PROMPT_LENGTH,
    TOKEN,
    drafts_at,
    history_of,
    num_lines,
    plan_rows,
    planned,
    request_of,
)
from torch_specops.triton_kernels.portable.quads import place_of
from torch_specops.triton_kernels.portable.values import entry_of, load_token, rounded_for, row_of, to_float
from torch_specops.triton_kernels.tiles import count_of

# A table entry is the sum of these, the last once for each time that the token is in the output.
_UNCLAIMED = tl.constexpr(1)
_IN_PROMPT = tl.constexpr(2)
_IN_OUTPUT = tl.constexpr(4)

_POSITIONS = tl.constexpr(512)
# Each program that counts reads the whole history, so more would only repeat work.
_MAX_CLASSES = 16


def apply_penalties_(call: Call) -> None:
    if not any_penalty(call):
        return
    plan_rows(call, any_penalty(call))
    batch, tiles = call["batch"], cdiv(call["tokens"].shape[1], _POSITIONS.value)
    call.set(token_counts=None)
    call.scratch("count_table", num_lines(call), call["vocab"])
    classes = call.splits_for(batch, min(tiles, _MAX_CLASSES), share=8)
    call.launch(count_tokens_kernel, batch, 1 << (classes.bit_length() - 1), warps=4)
    call.launch(penalise_kernel, batch, call.splits_for(batch, tiles), warps=4)


@triton.jit
def table_of(count_table, columns, line):
    """The step lends memory of another type."""
    return row_of(count_table.to(tl.int64).to(tl.pointer_type(tl.int32)), columns, line)


@triton.jit
def _text(history, history_format, length, plan, first, end, positions):
    """The tokens at these positions of the history followed by all the drafts; -1 past both."""
    token = load_token(history, history_format, positions, positions < length)
    return tl.where(positions < length, token, drafts_at(plan, first, end, positions - length))


@unspecialized
def count_tokens_kernel(
    count_table, logits_width, vocab, token_counts, token_counts_width, plan, batch, num_rows, splits,
    tokens, tokens_format, tokens_stride,
    repetition, repetition_format, frequency, frequency_format, presence, presence_format,
):  # fmt: skip
    """A program counts a request's tokens whose low bits equal its split, so barriers can order its passes."""
    first_request, request_step, split = own_work(splits)
    for request in range(first_request, batch, request_step):
        first, end, p, line = request_of(plan, request, batch, num_rows)
        if first < end:
            _, _, _, on = penalties_of(
                repetition, repetition_format, frequency, frequency_format, presence, presence_format, p
            )
            history, length = history_of(tokens, tokens_stride, plan, request)
            prompt = planned(plan, request, PROMPT_LENGTH)
            if on:
                # Three passes: clear the output and the drafts, note the prompt, count the output.
                for stage in range(3):
                    stop = tl.where(stage == 0, length + end - first - 1, tl.where(stage == 1, prompt, length))
                    for base in range(tl.where(stage == 1, 0, prompt), stop, _POSITIONS):
                        positions = base + tl.arange(0, _POSITIONS)
                        token = _text(history, tokens_format, length, plan, first, end, positions)
                        own = (positions < stop) & (token >= 0) & (token < vocab) & (token & (splits - 1) == split)
                        place = place_of(token, own, token_counts, token_counts_width, line, logits_width)
                        entry, own = table_of(count_table, logits_width, line) + place, own & (place >= 0)
                        if stage == 2:
                            tl.atomic_add(entry, _IN_OUTPUT, mask=own, sem="relaxed")
                        else:
                            tl.store(entry, _UNCLAIMED + stage * _IN_PROMPT, mask=own)
                    tl.debug_barrier()


@unspecialized
def penalise_kernel(
    count_table, logits, logits_stride, logits_stride1, logits_width, vocab, token_counts, token_counts_width,
    plan, batch, num_rows, splits, tokens, tokens_format, tokens_stride,
    repetition, repetition_format, frequency, frequency_format, presence, presence_format,
):  # fmt: skip
    """A program takes some tiles of a request's text, and penalises in every row the tokens that it claims there."""
    first_request, request_step, split = own_work(splits)
    for request in range(first_request, batch, request_step):
        first, end, p, line = request_of(plan, request, batch, num_rows)
        if first < end:
            own_repetition, own_frequency, own_presence, on = penalties_of(
                repetition, repetition_format, frequency, frequency_format, presence, presence_format, p
            )
            history, length = history_of(tokens, tokens_stride, plan, request)
            if on:
                for tile in range(split, count_of(length + end - first - 1, _POSITIONS), splits):
                    positions = tl.arange(0, _POSITIONS) + tile * _POSITIONS
                    token = _text(history, tokens_format, length, plan, first, end, positions)
                    known = (token >= 0) & (token < vocab)
                    place = place_of(token, known, token_counts, token_counts_width, line, logits_width)
                    known &= place >= 0
                    # Of all the occurrences of a token, in any program, exactly one gets its entry.
                    entry = tl.atomic_xchg(
                        table_of(count_table, logits_width, line) + place, 0, mask=known, sem="relaxed"
                    )
                    entry = tl.where(known, entry, 0)
                    if tl.max(entry, 0) > 0:
                        _penalise_rows(
                            logits, logits_stride, logits_stride1, place, token, entry, plan, first, end,
                            own_repetition, own_frequency, own_presence,
                        )  # fmt: skip


@triton.jit
def _penalise_rows(logits, stride, stride1, place, token, entry, plan, first, end, repetition, frequency, presence):
    uses = entry // _IN_OUTPUT
    for row in range(first, end):
        # Along a chain each row adds one draft. After a branch the whole path is counted again.
        depth, node, chained = planned(plan, row, DEPTH), row, planned(plan, row, PARENT) == row - 1
        uses = tl.where(chained, uses, entry // _IN_OUTPUT)
        for _ in range(tl.where(chained, 1, depth)):
            uses += (token == planned(plan, node, TOKEN)).to(tl.int32)
            node = planned(plan, node, PARENT)
        if depth >= 0:
            seen = (entry != 0) & ((uses > 0) | (entry & _IN_PROMPT != 0))
            logit = entry_of(logits, stride, stride1, row, place)
            value = penalised(to_float(tl.load(logit, mask=seen)), uses.to(tl.float32), repetition, frequency, presence)
            tl.store(logit, rounded_for(logits, value), mask=seen)
