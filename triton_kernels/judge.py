"""The middle stage of verification: one program judges each row alone, from its summary."""

import triton
import triton.language as tl

from torch_specops.triton_kernels.draw import draw, draw_residual
from torch_specops.triton_kernels.portable.launch import own_work, unspecialized
from torch_specops.triton_kernels.portable.noise import (
    ACCEPTANCE_STREAM,
    LOG_OF_ZERO,
    PLAIN_STREAM,
    RESIDUAL_STREAM,
    uniform,
)
from torch_specops.triton_kernels.portable.plan import DEPTH, NEXT_DRAFT, PARAM_ROW, POSITION, REQUEST, planned
from torch_specops.triton_kernels.portable.values import entry_of, load_long
from torch_specops.triton_kernels.portable.walk import ENDS, GOES_ON, set_verdict, verdict_of
from torch_specops.triton_kernels.summary import row_totals, summarise_blocks, summary_of, temperature_of
from torch_specops.triton_kernels.tiles import BLOCK, TILE, blocks_of, count_of, load_blocks, load_one, logits_row


@unspecialized
def judge_kernel(
    verdicts, summaries, logits, logits_stride, logits_stride1, edits, num_rows, vocab, plan,
    temperature, temperature_format, scaled_logits, seeds, seeds_format,
):  # fmt: skip
    """The token that the row gives whatever the drafts are."""
    for index in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        if planned(plan, index, DEPTH) >= 0:
            greedy, divisor = temperature_of(temperature, temperature_format, scaled_logits, plan, index)
            summary, token = summary_of(summaries, vocab, index), tl.cast(-1, tl.int32)
            top, _, status = row_totals(summary, count_of(vocab, BLOCK), divisor)
            if status == 0:
                row = logits_row(logits, logits_stride, logits_stride1, vocab, edits, index)
                seed = load_long(seeds, seeds_format, planned(plan, index, PARAM_ROW))
                token = draw((top, divisor, greedy, seed, planned(plan, index, POSITION), PLAIN_STREAM), summary, row)
            set_verdict(verdicts, index, token, tl.where(status == 0, GOES_ON, status))


@triton.jit
def _proposal_row(proposal, stride, stride1, stride2, from_logits, k, vocab, plan, index):
    """The distribution of the draft that a chain's row tests."""
    table_row = planned(plan, index, tl.where(from_logits != 0, PARAM_ROW, REQUEST))
    return (
        entry_of(proposal, stride, stride1, table_row, tl.minimum(planned(plan, index, DEPTH), k - 1)),
        stride2,
        vocab,
    )


@unspecialized
def summarise_proposals_kernel(
    proposal_summaries, proposal, proposal_stride, proposal_stride1, proposal_stride2, k, num_rows, vocab, plan,
    temperature, temperature_format, splits, ALIGNED: tl.constexpr,
):  # fmt: skip
    """For `draft_logits`."""
    first_row, row_step, split = own_work(splits)
    for index in range(first_row, num_rows, row_step):
        if (planned(plan, index, DEPTH) >= 0) & (planned(plan, index, NEXT_DRAFT) >= 0):
            greedy, divisor = temperature_of(temperature, temperature_format, 0, plan, index)
            row = _proposal_row(proposal, proposal_stride, proposal_stride1, proposal_stride2, 1, k, vocab, plan, index)
            for tile in range(split, tl.where(greedy, 0, count_of(vocab, TILE)), splits):
                summary, blocks = summary_of(proposal_summaries, vocab, index), blocks_of(tile)
                summarise_blocks(summary, count_of(vocab, BLOCK), blocks, load_blocks(row, blocks, ALIGNED), divisor)


@triton.jit
def _log_probability(side, token):
    row, top, total, temperature = side
    return (load_one(row, token) - top) / temperature - tl.log(total)


@triton.jit
def _test_draft(target, drafted, from_logits, draft, vocab, seed, position):
    """(tested, accepted). In logarithms, so that a small p or q does not round to 0."""
    tested, accepted = draft >= 0, draft < 0
    if draft < vocab:
        if from_logits:
            log_q = _log_probability(drafted, draft)
        else:
            log_q = tl.log(load_one(drafted[0], draft))
        tested = log_q > LOG_OF_ZERO
        log_u = tl.log(uniform(seed, position, ACCEPTANCE_STREAM, tl.cast(0, tl.int32)))
        accepted = tested & (log_u + log_q < _log_probability(target, draft))
    return tested, accepted


@unspecialized
def reject_drafts_kernel(
    verdicts, summaries, logits, logits_stride, logits_stride1, edits, num_rows, vocab, plan,
    temperature, temperature_format, scaled_logits, seeds, seeds_format,
    proposal_summaries, proposal, proposal_stride, proposal_stride1, proposal_stride2, from_logits, k,
    ALIGNED: tl.constexpr,
):  # fmt: skip
    """Rejection sampling. A row that has no draft to test keeps the token of `judge_kernel`, and ends the walk."""
    num_blocks = count_of(vocab, BLOCK)
    for index in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        if planned(plan, index, DEPTH) >= 0:
            greedy, divisor = temperature_of(temperature, temperature_format, scaled_logits, plan, index)
            token, outcome = verdict_of(verdicts, index)
            tl.debug_barrier()
            draft, tested, accepted = planned(plan, index, NEXT_DRAFT), outcome < 0, outcome < 0
            if (outcome == GOES_ON) & (draft >= 0) & ~greedy:
                summary = summary_of(summaries, vocab, index)
                top, total, q_status = row_totals(summary, num_blocks, divisor)
                q_top, q_total = top, total
                q_divisor = temperature_of(temperature, temperature_format, 0, plan, index)[1]
                if from_logits:
                    q_summary = summary_of(proposal_summaries, vocab, index)
                    q_top, q_total, q_status = row_totals(q_summary, num_blocks, q_divisor)
                row = logits_row(logits, logits_stride, logits_stride1, vocab, edits, index)
                q_row = _proposal_row(
                    proposal, proposal_stride, proposal_stride1, proposal_stride2, from_logits, k, vocab, plan, index
                )
                target, drafted = (row, top, total, divisor), (q_row, q_top, q_total, q_divisor)
                seed = load_long(seeds, seeds_format, planned(plan, index, PARAM_ROW))
                position = planned(plan, index, POSITION)
                if q_status == 0:
                    tested, accepted = _test_draft(target, drafted, from_logits, draft, vocab, seed, position)
                if tested & ~accepted:
                    token = draw_residual(target, drafted, from_logits, vocab, seed, position, ALIGNED)
                    if token < 0:
                        token = draw((top, divisor, greedy, seed, position, RESIDUAL_STREAM), summary, row)
            if (outcome == GOES_ON) & ~greedy:
                set_verdict(verdicts, index, tl.where(accepted, draft, token), tl.where(accepted, GOES_ON, ENDS))
