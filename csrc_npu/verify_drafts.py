"""Sampling rows are tested and then drawn from, each on its own and across all cores; a last launch walks each request.

As one kernel this is more than the vendor's synchronisation solver handles in reasonable time.
"""

import torch
import triton
import triton.language as tl
from torch_specops.triton_kernels.portable.batch import GREEDY_BELOW, load_draft, request_of_row, request_rows, slot_of

from torch_specops.csrc_npu.draw import draw, has_residual
from torch_specops.csrc_npu.ranking import best_after
from torch_specops.csrc_npu.tiles import row_mass, row_max, status_of
from torch_specops.triton_kernels.portable.launch import Args, launch, unspecialized
from torch_specops.triton_kernels.portable.noise import uniform
from torch_specops.triton_kernels.portable.values import INF, clamp, load_count, load_long, row_of

_NO_Q, _Q_PROBS, _Q_LOGITS = (tl.constexpr(kind) for kind in range(3))
# A row's outcome is a `Status` or one of these. The last two still need a draw, and 0 needs none.
_ACCEPTED, _DRAW, _DRAW_AFTER_REJECTION = (tl.constexpr(-code) for code in range(1, 4))
# Where the definition's exp(), in fp64, reaches 0.
_LOG_OF_ZERO = tl.constexpr(-745.0)


def verify_drafts(args: Args, cores: int) -> None:
    logits = args["logits"]
    (num_rows, vocab), (batch, width) = logits.shape, args["new_tokens"].shape
    if args["draft_probs"] is not None:
        q, q_kind = args["draft_probs"], _Q_PROBS
    elif args["draft_logits"] is not None:
        q, q_kind = args["draft_logits"], _Q_LOGITS
    else:
        q, q_kind = logits.new_empty((0, 0, 1)), _NO_Q
    row_tokens, outcomes = logits.new_empty((2, num_rows), dtype=torch.int32)
    tops, q_tops, q_scales = logits.new_empty((3, num_rows), dtype=torch.float32)
    args = args | {"row_tokens": row_tokens, "outcomes": outcomes, "tops": tops, "q_tops": q_tops, "q_scales": q_scales}
    args |= {"batch": batch, "num_rows": num_rows, "vocab": vocab, "k": width - 1, "q": q, "q_kind": q_kind.value}
    args |= {"flat": int(args["flat_drafts"]), "scaled": int(args["scaled_logits"]), "num_params": len(args["seeds"])}
    row_programs = min(num_rows, cores) if batch else 0
    launch(judge_rows_kernel, row_programs, args)
    launch(draw_rows_kernel, row_programs, args)
    launch(walk_rows_kernel, min(batch, cores), args)


@triton.jit
def _test_draft(row, vocab, top, heat, q_row, q_heat, q_are_logits, draft, u):
    """(outcome, q_top, q_scale) of a row whose draft was drawn from q; `draw` takes the last two."""
    outcome, q_top, q_mass, q_scale = _DRAW, 0.0, 1.0, 0.0
    if q_are_logits:
        q_top = row_max(q_row, vocab)
        q_mass = row_mass(q_row, vocab, q_top, q_heat, -INF)
    log_q, x = 0.0, -INF
    if draft < vocab:
        entry = tl.load(q_row + draft).to(tl.float32)
        log_q = tl.where(q_are_logits, (entry - q_top) / q_heat - tl.log(q_mass), tl.log(entry))
        x = (tl.load(row + draft).to(tl.float32) - top) / heat
    q_status = status_of(q_top)
    if (q_status == 0) & (log_q > _LOG_OF_ZERO):
        mass = row_mass(row, vocab, top, heat, -INF)
        outcome = tl.where(tl.log(u) < x - tl.log(mass) - log_q, _ACCEPTED, _DRAW_AFTER_REJECTION)
        q_scale = mass / q_mass
    return outcome, q_top, q_scale


@triton.jit
def _q_row(q, q_stride, q_stride1, q_kind, request, p, j):
    return row_of(row_of(q, q_stride, tl.where(q_kind == _Q_LOGITS, p, request)), q_stride1, j)


@unspecialized
def judge_rows_kernel(
    row_tokens, outcomes, tops, q_tops, q_scales,
    logits, logits_stride, num_rows, vocab, cu_rows, cu_rows_format, num_prompt_rows, num_prompt_rows_format, batch,
    drafts, drafts_format, drafts_stride, flat, k, q, q_stride, q_stride1, q_kind,
    temperature, scaled, seeds, seeds_format, seq_lens, seq_lens_format, param_slots, param_slots_format, num_params,
):  # fmt: skip
    for row in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        request = request_of_row(cu_rows, cu_rows_format, row, batch)
        _, first, end = request_rows(
            cu_rows, cu_rows_format, num_prompt_rows, num_prompt_rows_format, request, num_rows
        )
        p, j = slot_of(param_slots, param_slots_format, request, num_params), row - first
        token, outcome, top, q_top, q_scale = -1, 0, 0.0, 0.0, 0.0
        if (j >= 0) & (j <= k) & (row < end) & (p >= 0):
            own, heat = row_of(logits, logits_stride, row), tl.load(temperature + p)
            num_drafts = tl.minimum(end - first - 1, k)
            draft = load_draft(drafts, drafts_format, drafts_stride, flat, request, first, j, num_drafts)
            draft = clamp(draft, -1, vocab).to(tl.int32)
            top, token = best_after(own, 0.0, 0, vocab, INF, -1)
            outcome = status_of(top)
            if (outcome == 0) & (heat >= GREEDY_BELOW):
                # Until the draw, the row's token is its draft.
                token, outcome = draft, _DRAW
                if (q_kind != _NO_Q) & (draft >= 0):
                    position = load_long(seq_lens, seq_lens_format, request) + j
                    outcome, q_top, q_scale = _test_draft(
                        own, vocab, top, tl.where(scaled != 0, 1.0, heat),
                        _q_row(q, q_stride, q_stride1, q_kind, request, p, j), heat, q_kind == _Q_LOGITS,
                        draft, uniform(load_long(seeds, seeds_format, p), position, 2, 0),
                    )  # fmt: skip
            elif (outcome == 0) & (token == draft):
                outcome = _ACCEPTED
        tl.store(row_tokens + row, token)
        tl.store(outcomes + row, outcome)
        tl.store(tops + row, top)
        tl.store(q_tops + row, q_top)
        tl.store(q_scales + row, q_scale)


@unspecialized
def draw_rows_kernel(
    row_tokens, outcomes, tops, q_tops, q_scales,
    logits, logits_stride, num_rows, vocab, cu_rows, cu_rows_format, num_prompt_rows, num_prompt_rows_format, batch,
    q, q_stride, q_stride1, q_kind,
    temperature, scaled, seeds, seeds_format, seq_lens, seq_lens_format, param_slots, param_slots_format, num_params,
):  # fmt: skip
    for row in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        outcome = tl.load(outcomes + row)
        if outcome <= _DRAW:
            request = request_of_row(cu_rows, cu_rows_format, row, batch)
            _, first, _ = request_rows(
                cu_rows, cu_rows_format, num_prompt_rows, num_prompt_rows_format, request, num_rows
            )
            p, j = slot_of(param_slots, param_slots_format, request, num_params), row - first
            own, top, q_heat = row_of(logits, logits_stride, row), tl.load(tops + row), tl.load(temperature + p)
            heat, draft = tl.where(scaled != 0, 1.0, q_heat), tl.load(row_tokens + row)
            q_row, q_are_logits = _q_row(q, q_stride, q_stride1, q_kind, request, p, j), q_kind == _Q_LOGITS
            q_top, q_scale, stream = tl.load(q_tops + row), tl.load(q_scales + row), 0
            if outcome == _DRAW_AFTER_REJECTION:
                left = has_residual(own, vocab, top, heat, q_row, q_top, q_heat, q_scale, q_are_logits)
                q_scale, stream = tl.where(left, q_scale, 0.0), 3
            seed, position = load_long(seeds, seeds_format, p), load_long(seq_lens, seq_lens_format, request) + j
            token = draw(own, vocab, top, heat, q_row, q_top, q_heat, q_scale, q_are_logits, seed, position, stream)
            tl.store(row_tokens + row, token)
            tl.store(outcomes + row, tl.where((q_kind == _NO_Q) & (token == draft), _ACCEPTED, 0))


@unspecialized
def walk_rows_kernel(
    new_tokens, num_new, status, k, row_tokens, outcomes,
    num_rows, cu_rows, cu_rows_format, num_prompt_rows, num_prompt_rows_format, batch,
    num_acceptable, num_acceptable_format, param_slots, param_slots_format, num_params,
):  # fmt: skip
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        _, first, end = request_rows(
            cu_rows, cu_rows_format, num_prompt_rows, num_prompt_rows_format, request, num_rows
        )
        last = load_count(num_acceptable, num_acceptable_format, request, k)
        p = slot_of(param_slots, param_slots_format, request, num_params)
        reachable = tl.where(p < 0, 0, tl.minimum(end - first, last + 1))
        count, outcome = 0, _ACCEPTED
        for j in range(k + 1):
            token = -1
            if (outcome == _ACCEPTED) & (j < reachable):
                outcome = tl.load(outcomes + first + j)
                if outcome <= 0:
                    token, count = tl.load(row_tokens + first + j), j + 1
            tl.store(row_of(new_tokens, k + 1, request) + j, token)
        tl.store(num_new + request, count)
        tl.store(status + request, tl.maximum(outcome, 0))
