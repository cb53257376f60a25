"""The first launch tallies each request's tokens in a table; the second changes each tallied token's logits once.

The table is [B, V] but never filled: only the entries of tokens that occur are written or read, so the work follows
the history and not the vocabulary.
"""

import torch
import triton
import triton.language as tl

from torch_specops.triton_kernels.grid import cdiv, launch_split, own_work, splits_for
from torch_specops.triton_kernels.portable.batch import load_draft, request_rows, slot_of
from torch_specops.triton_kernels.portable.launch import Args, unspecialized
from torch_specops.triton_kernels.portable.values import (
    INT_MAX,
    clamp,
    entry_of,
    load_count,
    load_float,
    load_token,
    rounded_for,
    row_of,
    to_float,
)
from torch_specops.triton_kernels.tiles import count_of, row_sizes

# A table entry is the sum of these, the last once for each time that the token is in the output.
_UNCLAIMED = tl.constexpr(1)
_IN_PROMPT = tl.constexpr(2)
_IN_OUTPUT = tl.constexpr(4)

_POSITIONS = tl.constexpr(512)
# Each program of the first launch reads the whole history, so more would only repeat work.
_MAX_CLASSES = 16


def apply_penalties_(args: Args) -> None:
    sizes = row_sizes(args)
    batch, (num_slots, history_width) = sizes["batch"], args["tokens"].shape
    given = [args[name] for name in ("repetition", "frequency", "presence") if args[name] is not None]
    if not given:
        return
    args = args | sizes
    args |= {
        "tally": args["logits"].new_empty((batch, sizes["vocab"]), dtype=torch.int32),
        "num_slots": num_slots,
        "history_width": history_width,
        "num_params": given[0].shape[0],
        "flat": int(args["flat_drafts"]),
        "k": args["drafts"].shape[-1],
    }
    tiles = cdiv(history_width, _POSITIONS.value)
    classes = splits_for(batch, min(tiles, _MAX_CLASSES), share=8)
    launch_split(tally_tokens_kernel, batch, 1 << (classes.bit_length() - 1), args)
    launch_split(penalise_kernel, batch, splits_for(batch, tiles), args)


@triton.jit
def _penalties(repetition, repetition_step, frequency, frequency_step, presence, presence_step, p):
    """A request's three penalties, and whether any of them is on."""
    factor = load_float(repetition, repetition_step, p, 1.0)
    each, once = load_float(frequency, frequency_step, p, 0.0), load_float(presence, presence_step, p, 0.0)
    return factor, each, once, (factor != 1.0) | (each != 0.0) | (once != 0.0)


@triton.jit
def _text(
    history, history_step, length, drafts, drafts_step, drafts_stride, flat, request, first, num_drafts, positions
):
    """The tokens at these positions of the history followed by the drafts; -1 past both."""
    draft = load_draft(drafts, drafts_step, drafts_stride, flat, request, first, positions - length, num_drafts)
    token = load_token(history, history_step, positions, positions < length)
    return tl.where(positions < length, token, clamp(draft, -1, INT_MAX).to(tl.int32))


@unspecialized
def tally_tokens_kernel(
    tally, num_rows, vocab, cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, batch,
    tokens, tokens_step, tokens_stride, history_width, lengths, lengths_step, prompt_lengths, prompt_lengths_step,
    drafts, drafts_step, drafts_stride, flat, k,
    repetition, repetition_step, frequency, frequency_step, presence, presence_step,
    slots, slots_step, num_slots, param_slots, param_slots_step, num_params, splits,
):  # fmt: skip
    # A program owns the tokens whose low bits equal its split, so barriers can order its clearing and its counting.
    first_request, request_step, split = own_work(splits)
    for request in range(first_request, batch, request_step):
        _, first, end = request_rows(cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, request, num_rows)
        slot = slot_of(slots, slots_step, request, num_slots)
        p = slot_of(param_slots, param_slots_step, request, num_params)
        if (first < end) & (slot >= 0) & (p >= 0):
            on = _penalties(repetition, repetition_step, frequency, frequency_step, presence, presence_step, p)[3]
            length = load_count(lengths, lengths_step, slot, history_width)
            prompt = load_count(prompt_lengths, prompt_lengths_step, slot, length)
            num_drafts = tl.minimum(end - first - 1, k)
            history, table = row_of(tokens, tokens_stride, slot), row_of(tally, vocab, request)
            # Three passes: clear the output and the drafts, mark the prompt, count the output.
            for stage in range(tl.where(on, 3, 0)):
                begin = tl.where(stage == 1, 0, prompt)
                stop = tl.where(stage == 0, length + num_drafts, tl.where(stage == 1, prompt, length))
                for base in range(begin, stop, _POSITIONS):
                    positions = base + tl.arange(0, _POSITIONS)
                    token = _text(
                        history, tokens_step, length,
                        drafts, drafts_step, drafts_stride, flat, request, first, num_drafts, positions,
                    )  # fmt: skip
                    own = (positions < stop) & (token >= 0) & (token < vocab) & (token & (splits - 1) == split)
                    if stage == 2:
                        tl.atomic_add(table + token, _IN_OUTPUT, mask=own, sem="relaxed")
                    else:
                        tl.store(table + token, _UNCLAIMED + stage * _IN_PROMPT, mask=own)
                tl.debug_barrier()


@unspecialized
def penalise_kernel(
    tally, logits, logits_stride, logits_stride1, num_rows, vocab,
    cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, batch,
    tokens, tokens_step, tokens_stride, history_width, lengths, lengths_step,
    drafts, drafts_step, drafts_stride, flat, k,
    repetition, repetition_step, frequency, frequency_step, presence, presence_step,
    slots, slots_step, num_slots, param_slots, param_slots_step, num_params, splits,
):  # fmt: skip
    first_request, request_step, split = own_work(splits)
    for request in range(first_request, batch, request_step):
        _, first, end = request_rows(cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, request, num_rows)
        slot = slot_of(slots, slots_step, request, num_slots)
        p = slot_of(param_slots, param_slots_step, request, num_params)
        if (first < end) & (slot >= 0) & (p >= 0):
            factor, each, once, on = _penalties(
                repetition, repetition_step, frequency, frequency_step, presence, presence_step, p
            )
            length = load_count(lengths, lengths_step, slot, history_width)
            num_drafts = tl.minimum(end - first - 1, k)
            for tile in range(split, tl.where(on, count_of(length + num_drafts, _POSITIONS), 0), splits):
                token = _text(
                    row_of(tokens, tokens_stride, slot), tokens_step, length,
                    drafts, drafts_step, drafts_stride, flat, request, first, num_drafts,
                    tl.arange(0, _POSITIONS) + tile * _POSITIONS,
                )  # fmt: skip
                # Of all the occurrences of a token, in any program, exactly one gets its entry.
                known = (token >= 0) & (token < vocab)
                entry = tl.atomic_xchg(row_of(tally, vocab, request) + token, 0, mask=known, sem="relaxed")
                claimed = known & (entry != 0)
                count = entry // _IN_OUTPUT
                for j in range(end - first):
                    draft = load_draft(drafts, drafts_step, drafts_stride, flat, request, first, j - 1, num_drafts)
                    count += (token == draft).to(tl.int32)
                    seen = claimed & ((count > 0) | (entry & _IN_PROMPT != 0))
                    logit = entry_of(logits, logits_stride, logits_stride1, first + j, token)
                    value = to_float(tl.load(logit, mask=seen))
                    value = tl.where(value > 0, tl.div_rn(value, factor), value * factor)
                    value = tl.where(count > 0, value - each * count.to(tl.float32) - once, value)
                    tl.store(logit, rounded_for(logits, value), mask=seen)
