"""The first launch reads every logit once and summarises the rows; the second walks each request's summaries.

With a draft distribution (`proposal` here), several programs repeat the short walk, so that they can share the one
row whose residual is needed.
"""

import torch
import triton
import triton.language as tl

from torch_specops.triton_kernels.draw import (
    ACCEPTANCE_STREAM,
    PLAIN_STREAM,
    RACE_WORDS,
    RESIDUAL_STREAM,
    draw,
    draw_residual,
    open_race,
)
from torch_specops.triton_kernels.grid import cdiv, launch_split, own_work, splits_for
from torch_specops.triton_kernels.portable.batch import GREEDY_BELOW, load_draft, request_of_row, request_rows, slot_of
from torch_specops.triton_kernels.portable.launch import Args, unspecialized
from torch_specops.triton_kernels.portable.noise import uniform
from torch_specops.triton_kernels.portable.values import (
    clamp,
    entry_of,
    load_float,
    load_int,
    load_long,
    row_of,
    to_float,
)
from torch_specops.triton_kernels.summary import new_summaries, row_totals, summarise_split
from torch_specops.triton_kernels.tiles import BLOCK, TILE, count_of, is_aligned, launch_over_tiles, row_sizes

# The logarithm of the smallest positive float64: below it the reference's q is 0, and the draft is not tested.
_LOG_SMALLEST = tl.constexpr(-745.0)


def verify_drafts(args: Args) -> None:
    logits, draft_logits, (batch, columns) = args["logits"], args["draft_logits"], args["new_tokens"].shape
    if batch == 0:
        return
    proposal = args["draft_probs"] if draft_logits is None else draft_logits
    args = args | row_sizes(args)
    args |= {
        # The summary of a row's draft logits follows its own.
        "summaries": new_summaries(logits, 2 if draft_logits is None else 4),
        "races": logits.new_empty((batch, RACE_WORDS.value), dtype=torch.int64),
        "proposal": proposal,
        "from_logits": int(draft_logits is not None),
        "k": columns - 1,
        "flat": int(args["flat_drafts"]),
        "scaled_logits": int(args["scaled_logits"]),
        "num_params": args["temperature"].shape[0],
    }
    launch_over_tiles(summarise_targets_kernel, logits, is_aligned(logits, draft_logits), args)
    splits = 1 if proposal is None else splits_for(batch, cdiv(logits.shape[1], TILE.value), share=8)
    aligned = proposal is not None and is_aligned(logits, proposal)
    launch_split(walk_drafts_kernel, batch, splits, args, ALIGNED=aligned, num_warps=8)


@triton.jit
def _walk_of(
    cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, num_acceptable, num_acceptable_step,
    param_slots, param_slots_step, request, num_rows, num_params, k,
):  # fmt: skip
    """(parameter row, first sampling row, drafts that have a row, rows that the walk can reach)."""
    _, first, end = request_rows(cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, request, num_rows)
    p = slot_of(param_slots, param_slots_step, request, num_params)
    rows = tl.where(p >= 0, tl.minimum(end - first, k + 1), 0)
    acceptable = clamp(load_int(num_acceptable, num_acceptable_step, request, True, k), 0, k)
    return p, first, rows - 1, tl.minimum(rows, acceptable + 1)


@triton.jit
def _temperatures(temperature, temperature_step, p, scaled_logits):
    """(greedy, the target's temperature, the draft's). Nothing is read for a request without a parameter row."""
    heat = load_float(temperature, tl.where(p >= 0, temperature_step, 0), p, 0.0)
    greedy = heat < GREEDY_BELOW
    return greedy, tl.where(greedy | (scaled_logits != 0), 1.0, heat), heat


@unspecialized
def summarise_targets_kernel(
    summaries, summaries_stride, races, logits, logits_stride, logits_stride1, num_rows, vocab,
    cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, batch, num_acceptable, num_acceptable_step, k,
    temperature, temperature_step, scaled_logits, param_slots, param_slots_step, num_params,
    draft_logits, draft_logits_stride, draft_logits_stride1, draft_logits_stride2, splits, ALIGNED: tl.constexpr,
):  # fmt: skip
    for opened in range(tl.program_id(0), batch, tl.num_programs(0)):
        open_race(row_of(races, RACE_WORDS, opened))
    first_row, row_step, split = own_work(splits)
    for row in range(first_row, num_rows, row_step):
        request = request_of_row(cu_rows, cu_rows_step, row, batch)
        p, first, num_drafts, reachable = _walk_of(
            cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, num_acceptable, num_acceptable_step,
            param_slots, param_slots_step, request, num_rows, num_params, k,
        )  # fmt: skip
        j = row - first
        if (j >= 0) & (j < reachable):
            greedy, heat, draft_heat = _temperatures(temperature, temperature_step, p, scaled_logits)
            summary, own = row_of(summaries, summaries_stride, row), row_of(logits, logits_stride, row)
            summarise_split(summary, own, logits_stride1, vocab, heat, split, splits, ALIGNED)
            if draft_logits is not None:
                if (j < num_drafts) & ~greedy:
                    drafted = entry_of(draft_logits, draft_logits_stride, draft_logits_stride1, p, j)
                    summary += 2 * count_of(vocab, BLOCK)
                    summarise_split(summary, drafted, draft_logits_stride2, vocab, draft_heat, split, splits, ALIGNED)


@triton.jit
def _log_probability(side, token):
    row, stride, top, total, heat = side
    return (to_float(tl.load(row_of(row, stride, token))) - top) / heat - tl.log(total)


@triton.jit
def _test_draft(target, drafted, from_logits, draft, vocab, seed, position):
    """(tested, accepted). In logarithms, so that a small p or q does not round to 0."""
    tested, accepted = draft >= 0, draft < 0
    if draft < vocab:
        if from_logits:
            log_q = _log_probability(drafted, draft)
        else:
            log_q = tl.log(to_float(tl.load(row_of(drafted[0], drafted[1], draft))))
        tested = log_q > _LOG_SMALLEST
        log_u = tl.log(uniform(seed, position, ACCEPTANCE_STREAM, tl.cast(0, tl.int32)))
        accepted = tested & (log_u + log_q < _log_probability(target, draft))
    return tested, accepted


@unspecialized
def walk_drafts_kernel(
    new_tokens, num_new, status, summaries, summaries_stride, races,
    logits, logits_stride, logits_stride1, num_rows, vocab,
    cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, batch, num_acceptable, num_acceptable_step,
    drafts, drafts_step, drafts_stride, flat, k, temperature, temperature_step, scaled_logits,
    seeds, seeds_step, seq_lens, seq_lens_step, param_slots, param_slots_step, num_params,
    proposal, proposal_stride, proposal_stride1, proposal_stride2, from_logits, splits, ALIGNED: tl.constexpr,
):  # fmt: skip
    first_request, request_step, split = own_work(splits)
    num_blocks = count_of(vocab, BLOCK)
    for request in range(first_request, batch, request_step):
        p, first, num_drafts, reachable = _walk_of(
            cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, num_acceptable, num_acceptable_step,
            param_slots, param_slots_step, request, num_rows, num_params, k,
        )  # fmt: skip
        emitted = row_of(new_tokens, k + 1, request)
        j, flag, walking = tl.cast(0, tl.int32), tl.cast(0, tl.int32), reachable > 0
        greedy, heat, draft_heat = _temperatures(temperature, temperature_step, p, scaled_logits)
        seed, seq_len = load_long(seeds, seeds_step, p, p >= 0), load_long(seq_lens, seq_lens_step, request)
        while walking:
            draft = load_draft(drafts, drafts_step, drafts_stride, flat, request, first, j, num_drafts)
            summary, own = row_of(summaries, summaries_stride, first + j), row_of(logits, logits_stride, first + j)
            top, total, flag = row_totals(summary, num_blocks, heat)
            tested, accepted, draws = flag < 0, flag < 0, (flag == 0) & (split == 0)
            if proposal is not None:
                if (flag == 0) & (draft >= 0) & ~greedy:
                    draft_top, draft_total, draft_flag = top, total, flag
                    if from_logits:
                        draft_top, draft_total, draft_flag = row_totals(
                            summary + 2 * num_blocks, num_blocks, draft_heat
                        )
                    table_row = tl.where(from_logits != 0, p, request)
                    drafted_row = entry_of(proposal, proposal_stride, proposal_stride1, table_row, j)
                    target = own, logits_stride1, top, total, heat
                    drafted = drafted_row, proposal_stride2, draft_top, draft_total, draft_heat
                    if draft_flag == 0:
                        tested, accepted = _test_draft(target, drafted, from_logits, draft, vocab, seed, seq_len + j)
                    tl.store(emitted + j, draft.to(tl.int32), mask=accepted & (split == 0))
                    draws &= ~tested
                    if tested & ~accepted:
                        draws = draw_residual(
                            emitted + j, row_of(races, RACE_WORDS, request), target, drafted, from_logits,
                            vocab, seed, seq_len + j, split, splits, ALIGNED,
                        )  # fmt: skip
            if draws:
                stream = tl.where(tested, RESIDUAL_STREAM, PLAIN_STREAM)
                token = draw(summary, own, logits_stride1, vocab, top, heat, greedy, seed, seq_len + j, stream)
                tl.store(emitted + j, token)
                accepted = token == draft
                if proposal is not None:
                    accepted &= greedy
            j += (flag == 0).to(tl.int32)
            walking = accepted & (j < reachable)
        if split == 0:
            tl.store(num_new + request, j)
            tl.store(status + request, flag)
            for base in range(j, k + 1, BLOCK):
                padding = base + tl.arange(0, BLOCK)
                tl.store(emitted + padding, -1, mask=padding <= k)
