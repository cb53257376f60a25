"""Five launches, made of the separate ops' kernels, which edit an fp32 copy of the logits.

1. For each request: the plan, and the tokens that a thinking budget forces.
2. For each row of a request: the copy, the bias, the penalties, the bans and the forced token.
3. For each row: `min_tokens`, top-k and top-p, the largest logit and the draft's test.
4. For each row: its token and the logprobs.
5. For each request: walk, stop and append.
"""

import torch
import triton.language as tl

from torch_specops.csrc_npu.apply_allowed_tokens import keep_listed_kernel
from torch_specops.csrc_npu.apply_grammar_bitmask import apply_bitmask_kernel
from torch_specops.csrc_npu.apply_min_tokens import ban_stop_ids_kernel
from torch_specops.csrc_npu.apply_penalties import penalise_kernel
from torch_specops.csrc_npu.apply_thinking_budget import force_tokens_kernel
from torch_specops.csrc_npu.apply_top_k_top_p import filter_rows_kernel
from torch_specops.csrc_npu.sample_and_verify import DECIDING_STAGES, TESTING_STAGES, launch_sampling, prepare_sampling
from torch_specops.csrc_npu.tiles import TILE, load_tile, store_tile
from torch_specops.csrc_npu.token_logprobs import add_to_stats, new_group_stats, score_token, take_stats
from torch_specops.triton_kernels.portable.acceptance import AFTER
from torch_specops.triton_kernels.portable.apply_bad_words import ban_words_kernel
from torch_specops.triton_kernels.portable.apply_logit_bias import add_biases_kernel
from torch_specops.triton_kernels.portable.filtering import temperature_of
from torch_specops.triton_kernels.portable.finish import finish_step, prepare_scores
from torch_specops.triton_kernels.portable.fuse import fuse
from torch_specops.triton_kernels.portable.launch import Call, own_work, unspecialized
from torch_specops.triton_kernels.portable.masks import find_masks_kernel
from torch_specops.triton_kernels.portable.plan import DEPTH, plan_kernel, plan_rows, planned, rows_of
from torch_specops.triton_kernels.portable.thinking import find_forced_kernel, new_forced
from torch_specops.triton_kernels.portable.values import INF, row_of
from torch_specops.triton_kernels.portable.walk import result_of


def decode_step_(call: Call) -> None:
    prepare_sampling(call)
    prepare_scores(call)
    call.scratch("edited", call["num_rows"], call["vocab"], dtype=torch.float32)
    call.set(num_generated=None, raw_start=0)
    plan_step(call)
    edit_rows(call)
    call.launch(narrow_rows_kernel, call["num_rows"])
    launch_sampling(call, decide_rows_kernel)
    finish_step(call)


def plan_step(call: Call) -> None:
    new_forced(call)
    plan_rows(call, "seeds", plan_step_kernel)


def edit_rows(call: Call) -> None:
    """Copies the logits into `edited`, from its column `raw_start` on. Afterwards `logits` names that copy."""
    if call["word_starts"] is None:
        call.alias(word_starts="prompt_lengths")
    new_group_stats(call, call["num_rows"] * call["scored"])
    call.alias(raw="logits", logits="edited")
    call.set(token_counts=None, by_tiles=False, raw_logprobs=call["scored"] and not call["processed_logprobs"])
    call.launch(edit_rows_kernel, call["batch"], call.row_splits())


@unspecialized
def copy_rows_kernel(
    logits, logits_stride, group_stats, group_span, row_groups, raw_logprobs, raw, raw_stride, raw_width, raw_start,
    plan, batch, splits,
):  # fmt: skip
    """A program copies some rows of a request. As the only dense read, it also takes raw logprobs' statistics."""
    first_request, request_step, split = own_work(splits)
    for request in range(first_request, batch, request_step):
        first, end = rows_of(plan, request)
        for row in range(first + split, end, splits):
            stats, top, mass = row_of(group_stats, 2 * row_groups, row), -INF, 0.0
            if planned(plan, row, DEPTH) >= 0:
                for base in range(0, raw_width, TILE):
                    values = load_tile(row_of(raw, raw_stride, row), base, raw_width)
                    store_tile(row_of(logits, logits_stride, row) + raw_start, base, raw_width, values)
                    if raw_logprobs != 0:
                        top, mass = add_to_stats(stats, group_span, row_groups, base, values, 1.0, top, mass)


@unspecialized
def score_rows_kernel(
    row_logprobs, row_ranks, row_top_ids, row_top_logprobs, top_n, scored, verdicts,
    group_stats, group_span, row_groups, logits, logits_stride, num_rows, vocab, plan,
    temperature, temperature_format, raw_logprobs,
):  # fmt: skip
    """A program scores the token of one row. The raw logits and the copy differ in dtype, so each has this stage."""
    for row in range(tl.program_id(0), num_rows * scored, tl.num_programs(0)):
        token, _outcome = result_of(verdicts, row)
        own, divisor, stats = row_of(logits, logits_stride, row), 1.0, row_of(group_stats, 2 * row_groups, row)
        if (token >= 0) & (raw_logprobs == 0):
            _, divisor = temperature_of(temperature, temperature_format, 0, plan, row)
            take_stats(stats, group_span, row_groups, own, vocab, divisor)
        tl.debug_barrier()
        score_token(
            row_logprobs, row_ranks, row_top_ids, row_top_logprobs, top_n, row, token,
            own, vocab, divisor, stats, group_span, row_groups,
        )  # fmt: skip


plan_step_kernel = fuse("plan_step_kernel", plan_kernel, find_masks_kernel, find_forced_kernel)
edit_rows_kernel = fuse(
    "edit_rows_kernel",
    copy_rows_kernel,
    (add_biases_kernel, {"token_ids": "bias_ids", "num_ids": "num_bias_ids"}),
    penalise_kernel,
    ban_words_kernel,
    (keep_listed_kernel, {"token_ids": "allowed_ids", "num_ids": "num_allowed_ids"}),
    apply_bitmask_kernel,
    force_tokens_kernel,
)
narrow_rows_kernel = fuse("narrow_rows_kernel", ban_stop_ids_kernel, filter_rows_kernel, *TESTING_STAGES)
decide_rows_kernel = fuse(
    "decide_rows_kernel",
    *DECIDING_STAGES,
    (score_rows_kernel, AFTER | {"scored": "raw_logprobs", "logits": "raw"}),
    (score_rows_kernel, AFTER | {"scored": "processed_logprobs"}),
)
