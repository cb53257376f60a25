"""The stages that give each row its verdict, whatever the other rows hold: summarise, test its draft, and draw."""

import torch
import triton
import triton.language as tl

from torch_specops.csrc_npu.draw import draw
from torch_specops.csrc_npu.ranking import best_after
from torch_specops.csrc_npu.tiles import row_mass, row_max, status_of
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.noise import (
    ACCEPTANCE_STREAM,
    LOG_OF_ZERO,
    PLAIN_STREAM,
    RESIDUAL_STREAM,
    uniform,
)
from torch_specops.triton_kernels.portable.plan import (
    DEPTH,
    GREEDY_BELOW,
    NEXT_DRAFT,
    PARAM_ROW,
    POSITION,
    REQUEST,
    planned,
)
from torch_specops.triton_kernels.portable.values import INF, entry_of, load_long, row_of
from torch_specops.triton_kernels.portable.walk import ENDS, GOES_ON, prepare_walk, set_verdict

# The columns of `tests`. The last two put the draft's distribution q on the scale of the row's weights.
_RESULT, _Q_TOP, _Q_SCALE, _TEST_COLUMNS = map(tl.constexpr, range(4))
_UNTESTED, _ACCEPTED, _REJECTED = map(tl.constexpr, (0.0, 1.0, 2.0))


def prepare_judging(call: Call) -> None:
    """Before the plan."""
    prepare_walk(call)
    if call["proposal"] is None:
        # Empty, and not None, which would be one more kernel to compile.
        call.scratch("draft_probs", 0, 0, 0, dtype=call["logits"].dtype)
    call.scratch("tops", call["num_rows"], dtype=torch.float32)
    call.scratch("best_tokens", call["num_rows"])
    call.scratch("tests", call["num_rows"], _TEST_COLUMNS.value, dtype=torch.float32)


@unspecialized
def summarise_kernel(tops, best_tokens, logits, logits_stride, num_rows, vocab, plan):
    """Each row's largest logit and its first token. A row that is skipped counts as all -inf."""
    for row in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        end = tl.where(planned(plan, row, DEPTH) >= 0, vocab, 0)
        top, token = best_after(row_of(logits, logits_stride, row), 0.0, 0, end, INF, -1)
        tl.store(tops + row, top)
        tl.store(best_tokens + row, token)


@triton.jit
def _proposal_row(proposal, stride, stride1, from_logits, plan, row):
    """The distribution of the draft that a chain's row tests."""
    table_row = tl.where(from_logits != 0, planned(plan, row, PARAM_ROW), planned(plan, row, REQUEST))
    return entry_of(proposal, stride, stride1, table_row, planned(plan, row, DEPTH))


@triton.jit
def _test_draft(row, vocab, top, divisor, q_row, q_divisor, q_are_logits, draft, u):
    """The columns of `tests`. In logarithms, so that a small p or q does not round to 0."""
    result, q_top, q_mass, q_scale = _UNTESTED, 0.0, 1.0, 0.0
    if q_are_logits:
        q_top = row_max(q_row, vocab)
        q_mass = row_mass(q_row, vocab, q_top, q_divisor, -INF)
    log_q, x = 0.0, -INF
    if draft < vocab:
        entry = tl.load(q_row + draft).to(tl.float32)
        log_q = tl.where(q_are_logits, (entry - q_top) / q_divisor - tl.log(q_mass), tl.log(entry))
        x = (tl.load(row + draft).to(tl.float32) - top) / divisor
    q_status = status_of(q_top)
    if (q_status == 0) & (log_q > LOG_OF_ZERO):
        mass = row_mass(row, vocab, top, divisor, -INF)
        result = tl.where(tl.log(u) < x - tl.log(mass) - log_q, _ACCEPTED, _REJECTED)
        q_scale = mass / q_mass
    return result, q_top, q_scale


@unspecialized
def test_drafts_kernel(
    tests, tops, logits, logits_stride, num_rows, vocab, plan, temperature, scaled_logits, seeds, seeds_format,
    proposal, proposal_len, proposal_stride, proposal_stride1, from_logits, k,
):  # fmt: skip
    """Rejection sampling's test, for drafts that come with a distribution."""
    for row in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        top, depth, draft = tl.load(tops + row), planned(plan, row, DEPTH), planned(plan, row, NEXT_DRAFT)
        status = status_of(top)
        result, q_top, q_scale = _UNTESTED, 0.0, 0.0
        if (proposal_len > 0) & (status == 0) & (draft >= 0) & (depth < k):
            p = planned(plan, row, PARAM_ROW)
            q_divisor = tl.load(temperature + p)
            if q_divisor >= GREEDY_BELOW:
                u = uniform(load_long(seeds, seeds_format, p), planned(plan, row, POSITION), ACCEPTANCE_STREAM, 0)
                result, q_top, q_scale = _test_draft(
                    row_of(logits, logits_stride, row), vocab, top, tl.where(scaled_logits != 0, 1.0, q_divisor),
                    _proposal_row(proposal, proposal_stride, proposal_stride1, from_logits, plan, row), q_divisor,
                    from_logits != 0, draft, u,
                )  # fmt: skip
        test = row_of(tests, _TEST_COLUMNS, row)
        tl.store(test + _RESULT, result)
        tl.store(test + _Q_TOP, q_top)
        tl.store(test + _Q_SCALE, q_scale)


@unspecialized
def judge_kernel(
    verdicts, tests, tops, best_tokens, logits, logits_stride, num_rows, vocab, plan,
    temperature, scaled_logits, seeds, seeds_format,
    proposal, proposal_len, proposal_stride, proposal_stride1, from_logits,
):  # fmt: skip
    """Where drafts come with a distribution, a sampled row ends the walk unless its draft was accepted."""
    for row in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        top, test = tl.load(tops + row), row_of(tests, _TEST_COLUMNS, row)
        result, status = tl.load(test + _RESULT), status_of(top)
        token = tl.where(result == _ACCEPTED, planned(plan, row, NEXT_DRAFT), tl.load(best_tokens + row))
        outcome = tl.where(status == 0, GOES_ON, status)
        if (status == 0) & (result != _ACCEPTED):
            p = planned(plan, row, PARAM_ROW)
            q_divisor = tl.load(temperature + p)
            if q_divisor >= GREEDY_BELOW:
                own, divisor = row_of(logits, logits_stride, row), tl.where(scaled_logits != 0, 1.0, q_divisor)
                q_row = _proposal_row(proposal, proposal_stride, proposal_stride1, from_logits, plan, row)
                q_top, q_scale, q_are_logits = tl.load(test + _Q_TOP), tl.load(test + _Q_SCALE), from_logits != 0
                seed, position, token = load_long(seeds, seeds_format, p), planned(plan, row, POSITION), -1
                # If nothing is left of p, a second turn draws from p itself.
                while token < 0:
                    drawn, _, _, left = draw(
                        own, vocab, 0, None, top, divisor, q_row, q_top, q_divisor, q_scale, q_are_logits,
                        seed, position, tl.where(result == _REJECTED, RESIDUAL_STREAM, PLAIN_STREAM),
                    )  # fmt: skip
                    token, q_scale = tl.where((left > 0) | (q_scale == 0), drawn, -1), 0.0
                outcome = tl.where(proposal_len > 0, ENDS, GOES_ON)
        set_verdict(verdicts, row, tl.where(status == 0, token, -1), outcome)
