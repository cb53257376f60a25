"""The middle stage of verification: each row's token and the test of its draft, from its block statistics."""

import triton
import triton.language as tl

from torch_specops.triton_kernels.block_stats import row_totals, stats_of, store_stats
from torch_specops.triton_kernels.draw import Sampling, Softmax, draw, draw_residual
from torch_specops.triton_kernels.portable.acceptance import (
    NOT_PROBABILITIES,
    UNTESTED,
    is_probability,
    keeps_draft,
    proposal_of,
    set_standing,
    weigh_prefix,
)
from torch_specops.triton_kernels.portable.filtering import temperature_of
from torch_specops.triton_kernels.portable.launch import own_work, unspecialized
from torch_specops.triton_kernels.portable.noise import LOG_OF_ZERO, PLAIN_STREAM, RESIDUAL_STREAM
from torch_specops.triton_kernels.portable.plan import DEPTH, NEXT_DRAFT, PARAM_ROW, POSITION, planned
from torch_specops.triton_kernels.portable.values import INF, load_long
from torch_specops.triton_kernels.portable.walk import ENDS, GOES_ON, result_of, set_result
from torch_specops.triton_kernels.tiles import BLOCK, TILE, Row, blocks_of, count_of, load_blocks, load_one, logits_row


@unspecialized
def sample_kernel(
    verdicts, block_stats, logits, logits_stride, logits_stride1, edits, num_rows, vocab, plan,
    temperature, temperature_format, scaled_logits, seeds, seeds_format,
):  # fmt: skip
    """A program samples the token that one row gives whatever the drafts are."""
    for index in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        if planned(plan, index, DEPTH) >= 0:
            greedy, divisor = temperature_of(temperature, temperature_format, scaled_logits, plan, index)
            stats, token = stats_of(block_stats, vocab, index), tl.cast(-1, tl.int32)
            top, _, status = row_totals(stats, count_of(vocab, BLOCK), divisor)
            if status == 0:
                row = logits_row(logits, logits_stride, logits_stride1, vocab, edits, index)
                seed = load_long(seeds, seeds_format, planned(plan, index, PARAM_ROW))
                position = planned(plan, index, POSITION)
                token = draw(Sampling(top, divisor, greedy, seed, position, PLAIN_STREAM), stats, row)
            set_result(verdicts, index, token, tl.where(status == 0, GOES_ON, status))


@unspecialized
def proposal_stats_kernel(
    proposal_stats, proposal, proposal_stride, proposal_stride1, proposal_stride2, k, num_rows, vocab, plan,
    temperature, temperature_format, splits, ALIGNED: tl.constexpr,
):  # fmt: skip
    """A program stores the block statistics of some tiles of the `draft_logits` that a row tests."""
    first_row, row_step, split = own_work(splits)
    for index in range(first_row, num_rows, row_step):
        if (planned(plan, index, DEPTH) >= 0) & (planned(plan, index, NEXT_DRAFT) >= 0):
            greedy, divisor = temperature_of(temperature, temperature_format, 0, plan, index)
            q = proposal_of(proposal, proposal_stride, proposal_stride1, 1, k, plan, index)
            row = Row(q, proposal_stride2, vocab)
            if not greedy:
                for tile in range(split, count_of(vocab, TILE), splits):
                    stats, blocks = stats_of(proposal_stats, vocab, index), blocks_of(tile)
                    store_stats(stats, count_of(vocab, BLOCK), blocks, load_blocks(row, blocks, ALIGNED), divisor)


@triton.jit
def _log_probability(softmax, token):
    return (load_one(softmax.row, token) - softmax.top) / softmax.temperature - tl.log(softmax.total)


@triton.jit
def _ratio(target, drafted, from_logits, draft, vocab):
    """(log(p / q) of a draft, whether q is a probability). In logarithms, so that a small p or q is not taken for 0."""
    ratio, sound = -INF, draft >= 0
    if draft < vocab:
        if from_logits:
            log_q = _log_probability(drafted, draft)
        else:
            q = load_one(drafted.row, draft)
            log_q, sound = tl.log(q), is_probability(q)
        ratio = tl.where(sound & (log_q > LOG_OF_ZERO), _log_probability(target, draft) - log_q, UNTESTED)
    return ratio, sound


@unspecialized
def reject_drafts_kernel(
    verdicts, block_stats, logits, logits_stride, logits_stride1, edits, num_rows, vocab, plan,
    temperature, temperature_format, scaled_logits, seeds, seeds_format,
    proposal_stats, proposal, proposal_stride, proposal_stride1, proposal_stride2, from_logits, k,
    ratios, standing, block, decides, ALIGNED: tl.constexpr,
):  # fmt: skip
    """A program tests one row's draft, and samples the residual if it fails. A row without one ends the walk."""
    num_blocks = count_of(vocab, BLOCK)
    for index in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        ratio, kept, weight, u, left = UNTESTED, tl.cast(False, tl.int1), tl.cast(0.0, tl.float32), 0.0, INF
        if planned(plan, index, DEPTH) >= 0:
            greedy, divisor = temperature_of(temperature, temperature_format, scaled_logits, plan, index)
            token, outcome = result_of(verdicts, index)
            tl.debug_barrier()
            seed = load_long(seeds, seeds_format, planned(plan, index, PARAM_ROW))
            draft, position = planned(plan, index, NEXT_DRAFT), planned(plan, index, POSITION)
            log_weight, u = weigh_prefix(ratios, plan, index, seed, block * decides)
            weight, sound = tl.exp(log_weight), tl.cast(True, tl.int1)
            if (outcome == GOES_ON) & (draft >= 0) & ~greedy:
                stats = stats_of(block_stats, vocab, index)
                top, total, q_status = row_totals(stats, num_blocks, divisor)
                q_top, q_total = top, total
                _, q_divisor = temperature_of(temperature, temperature_format, 0, plan, index)
                if from_logits:
                    q_stats = stats_of(proposal_stats, vocab, index)
                    q_top, q_total, q_status = row_totals(q_stats, num_blocks, q_divisor)
                row = logits_row(logits, logits_stride, logits_stride1, vocab, edits, index)
                q = proposal_of(proposal, proposal_stride, proposal_stride1, from_logits, k, plan, index)
                drafted = Softmax(Row(q, proposal_stride2, vocab), q_top, q_total, q_divisor)
                if q_status == 0:
                    ratio, sound = _ratio(Softmax(row, top, total, divisor), drafted, from_logits, draft, vocab)
                if (ratio < UNTESTED) & (decides != 0):
                    kept = keeps_draft(log_weight + ratio, plan, index, seed, block)
                    if ~kept & (u < weight):
                        weighed = Softmax(row, top, total / weight, divisor)
                        token, left, sound = draw_residual(
                            weighed, drafted, from_logits, vocab, seed, position, ALIGNED
                        )
                        left = tl.where(sound, left, INF)
                        if token < 0:
                            token = draw(Sampling(top, divisor, greedy, seed, position, RESIDUAL_STREAM), stats, row)
            if (outcome == GOES_ON) & ~greedy & (decides != 0):
                outcome = tl.where(kept, GOES_ON, tl.where(sound, ENDS, NOT_PROBABILITIES))
                set_result(verdicts, index, tl.where(kept, draft, token), outcome)
        if decides == 0:
            tl.store(ratios + index, ratio)
        elif block != 0:
            set_standing(standing, index, kept, weight, u, left)
