"""The stages that give each row its result: find its largest logit, weigh its draft, and sample."""

from typing import Any

import torch
import triton
import triton.language as tl

from torch_specops.csrc_npu.draw import draw
from torch_specops.csrc_npu.ranking import best_after
from torch_specops.csrc_npu.tiles import TILE, row_mass, row_max, status_of, sum_of
from torch_specops.triton_kernels.portable.acceptance import (
    AFTER,
    DECIDING,
    NOT_PROBABILITIES,
    UNTESTED,
    is_probability,
    is_whole,
    keeps_draft,
    launches_of,
    mass_of,
    prepare_acceptance,
    proposal_of,
    set_standing,
    settle_blocks_kernel,
    weigh_prefix,
)
from torch_specops.triton_kernels.portable.lanes import load_if
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.noise import LOG_OF_ZERO, PLAIN_STREAM, RESIDUAL_STREAM
from torch_specops.triton_kernels.portable.plan import DEPTH, GREEDY_BELOW, NEXT_DRAFT, PARAM_ROW, POSITION, planned
from torch_specops.triton_kernels.portable.values import INF, load_long, row_of
from torch_specops.triton_kernels.portable.walk import ENDS, prepare_walk, set_result

# The columns of `scales`, which put the draft's distribution q on the scale of the row's weights.
_MASS, _Q_TOP, _Q_MASS, _SCALE_COLUMNS = map(tl.constexpr, range(4))
# The mass of a q that is no distribution.
_UNSOUND = tl.constexpr(-1.0)


def prepare_sampling(call: Call) -> None:
    """Before the plan."""
    prepare_walk(call)
    prepare_acceptance(call)
    if call["proposal"] is None:
        # Empty, and not None, which would be one more kernel to compile.
        call.scratch("draft_probs", 0, 0, 0, dtype=call["logits"].dtype)
    call.scratch("tops", call["num_rows"], dtype=torch.float32)
    call.scratch("best_tokens", call["num_rows"])
    call.scratch("scales", call["num_rows"], _SCALE_COLUMNS.value, dtype=torch.float32)


def launch_sampling(call: Call, kernel: Any) -> None:
    """The ratios come from the launch before, so a block needs only its last two launches."""
    for values in launches_of(call)[-2:]:
        call.set(**values)
        call.launch(kernel, call["num_rows"])


@unspecialized
def row_maxima_kernel(tops, best_tokens, logits, logits_stride, num_rows, vocab, plan):
    """A program finds one row's largest logit and its first token. A row that is skipped counts as all -inf."""
    for row in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        end = tl.where(planned(plan, row, DEPTH) >= 0, vocab, 0)
        top, token = best_after(row_of(logits, logits_stride, row), 0.0, 0, end, INF, -1)
        tl.store(tops + row, top)
        tl.store(best_tokens + row, token)


@triton.jit
def _is_distribution(q_row, vocab):
    mass = 0.0
    for base in range(0, vocab, TILE):
        tokens = base + tl.arange(0, TILE)
        mass += sum_of(mass_of(tl.load(q_row + tokens, mask=tokens < vocab, other=0.0).to(tl.float32)))
    return is_whole(mass)


@triton.jit
def _test_draft(row, vocab, top, divisor, q_row, q_divisor, q_are_logits, draft):
    """log(p / q) of a draft, and the columns of `scales`. In logarithms, so that a small p or q does not round to 0."""
    ratio, mass, q_top, q_mass = UNTESTED, 1.0, 0.0, 1.0
    if q_are_logits:
        q_top = row_max(q_row, vocab)
        q_mass = row_mass(q_row, vocab, q_top, q_divisor, -INF)
    log_q, x, q = 0.0, -INF, 1.0
    if draft < vocab:
        entry = tl.load(q_row + draft).to(tl.float32)
        log_q = tl.where(q_are_logits, (entry - q_top) / q_divisor - tl.log(q_mass), tl.log(entry))
        q = tl.where(q_are_logits, 1.0, entry)
        x = (tl.load(row + draft).to(tl.float32) - top) / divisor
    q_status = status_of(q_top)
    sound = is_probability(q)
    if (q_status == 0) & sound & (log_q > LOG_OF_ZERO):
        mass = row_mass(row, vocab, top, divisor, -INF)
        ratio = x - tl.log(mass) - log_q
        sound = q_are_logits | _is_distribution(q_row, tl.where(q_are_logits, 0, vocab))
    return ratio, mass, q_top, tl.where(sound, q_mass, _UNSOUND)


@unspecialized
def test_drafts_kernel(
    ratios, scales, tops, logits, logits_stride, num_rows, vocab, plan, temperature, scaled_logits,
    proposal, proposal_len, proposal_stride, proposal_stride1, from_logits, k,
):  # fmt: skip
    """A program finds log(p / q) of one row's draft, if that comes with a distribution."""
    for row in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        top, depth, draft = tl.load(tops + row), planned(plan, row, DEPTH), planned(plan, row, NEXT_DRAFT)
        status = status_of(top)
        ratio, mass, q_top, q_mass = UNTESTED, 1.0, 0.0, 1.0
        if (proposal_len > 0) & (status == 0) & (draft >= 0) & (depth < k):
            q_divisor = tl.load(temperature + planned(plan, row, PARAM_ROW))
            if q_divisor >= GREEDY_BELOW:
                ratio, mass, q_top, q_mass = _test_draft(
                    row_of(logits, logits_stride, row), vocab, top, tl.where(scaled_logits != 0, 1.0, q_divisor),
                    proposal_of(proposal, proposal_stride, proposal_stride1, from_logits, k, plan, row), q_divisor,
                    from_logits != 0, draft,
                )  # fmt: skip
        own = row_of(scales, _SCALE_COLUMNS, row)
        tl.store(ratios + row, ratio)
        tl.store(own + _MASS, mass)
        tl.store(own + _Q_TOP, q_top)
        tl.store(own + _Q_MASS, q_mass)


@triton.jit
def _draw_or_recover(row, vocab, top, divisor, q_row, q_divisor, q_are_logits, scales, tested, weight, seed, position):
    """(a token from p, or after a test from max(weight * p - q, 0); the mass of that residual, or else +inf)."""
    scale, token, left = tl.load(scales + _MASS) / weight, -1, INF
    q_top, q_scale = tl.load(scales + _Q_TOP), tl.where(tested, scale / tl.load(scales + _Q_MASS), 0.0)
    # If nothing is left, a second pass draws from p itself.
    while token < 0:
        drawn, _, _, total = draw(
            row, vocab, 0, None, top, divisor, q_row, q_top, q_divisor, q_scale, q_are_logits,
            seed, position, tl.where(tested, RESIDUAL_STREAM, PLAIN_STREAM),
        )  # fmt: skip
        left = tl.where(q_scale > 0, total / scale, left)
        token, q_scale = tl.where((total > 0) | (q_scale == 0), drawn, -1), 0.0
    return token, left


@unspecialized
def sample_kernel(
    verdicts, standing, ratios, scales, tops, best_tokens, logits, logits_stride, num_rows, vocab, plan,
    temperature, scaled_logits, seeds, seeds_format,
    proposal, proposal_len, proposal_stride, proposal_stride1, from_logits, k, block,
):  # fmt: skip
    """A program samples one row's token. A draft with a distribution ends the walk unless it is accepted."""
    for row in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        top, token, ratio = tl.load(tops + row), tl.load(best_tokens + row), tl.load(ratios + row)
        status, p, depth = status_of(top), planned(plan, row, PARAM_ROW), planned(plan, row, DEPTH)
        q_divisor = load_if(temperature + p, depth >= 0)
        outcome, kept, weight, u, left = status, tl.cast(False, tl.int1), tl.cast(0.0, tl.float32), 0.0, INF
        if q_divisor >= GREEDY_BELOW:
            seed = load_long(seeds, seeds_format, p)
            log_weight, u = weigh_prefix(ratios, plan, row, seed, block)
            weight = tl.exp(log_weight)
            if ratio < UNTESTED:
                kept = keeps_draft(log_weight + ratio, plan, row, seed, block)
            unsound = tl.load(row_of(scales, _SCALE_COLUMNS, row) + _Q_MASS) == _UNSOUND
            status = tl.where(unsound & (kept == 0), NOT_PROBABILITIES, status)
            if (status == 0) & (kept == 0) & (u < weight):
                token, left = _draw_or_recover(
                    row_of(logits, logits_stride, row), vocab, top, tl.where(scaled_logits != 0, 1.0, q_divisor),
                    proposal_of(proposal, proposal_stride, proposal_stride1, from_logits, k, plan, row), q_divisor,
                    from_logits != 0, row_of(scales, _SCALE_COLUMNS, row), ratio < UNTESTED, weight,
                    seed, planned(plan, row, POSITION),
                )  # fmt: skip
            token = tl.where(kept, planned(plan, row, NEXT_DRAFT), token)
            outcome = tl.where((status == 0) & (proposal_len > 0) & (kept == 0), ENDS, status)
        set_result(verdicts, row, tl.where(status == 0, token, -1), outcome)
        set_standing(standing, row, kept, weight, u, left)


TESTING_STAGES = row_maxima_kernel, test_drafts_kernel
DECIDING_STAGES = (sample_kernel, DECIDING), (settle_blocks_kernel, AFTER)
