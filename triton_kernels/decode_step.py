"""Four launches, made of the separate ops' kernels. Only the second is dense, and none writes the logits.

1. For each request: the plan, the token counts of its history, and the sparse logits processors, on overrides.
2. For each tile: the block statistics of the edited logits, and of the raw ones for raw logprobs.
3. For each row: `min_tokens`, top-k and top-p, sampling and verifying, and the logprobs, from the blocks that matter.
4. For each request: walk, stop and append.
"""

import torch
import triton
import triton.language as tl

from torch_specops.triton_kernels.apply_allowed_tokens import list_to_bitmask_kernel
from torch_specops.triton_kernels.apply_min_tokens import allows_other_token
from torch_specops.triton_kernels.apply_penalties import count_tokens_kernel, penalise_kernel
from torch_specops.triton_kernels.apply_top_k_top_p import find_thresholds_kernel, prepare_thresholds
from torch_specops.triton_kernels.block_stats import (
    SCAN,
    list_blocks,
    listed_blocks,
    new_block_stats,
    own_blocks,
    scan_stats,
    stats_of,
    store_stats,
)
from torch_specops.triton_kernels.edits import LOWEST, copy_of, note_masks_kernel, set_float
from torch_specops.triton_kernels.overrides import copy_overrides_kernel, count_history_kernel, prepare_overrides
from torch_specops.triton_kernels.portable.acceptance import AFTER, BEFORE
from torch_specops.triton_kernels.portable.apply_bad_words import ban_words_kernel
from torch_specops.triton_kernels.portable.apply_logit_bias import add_biases_kernel
from torch_specops.triton_kernels.portable.filtering import temperature_of
from torch_specops.triton_kernels.portable.finish import finish_step, prepare_scores
from torch_specops.triton_kernels.portable.fuse import fuse
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.masks import find_masks_kernel
from torch_specops.triton_kernels.portable.penalties import any_penalty
from torch_specops.triton_kernels.portable.plan import DEPTH, PARAM_ROW, plan_kernel, plan_rows, planned
from torch_specops.triton_kernels.portable.stop import num_held_back
from torch_specops.triton_kernels.portable.thinking import find_forced_kernel, new_forced
from torch_specops.triton_kernels.portable.values import INF, highest_masked, load_int, row_of
from torch_specops.triton_kernels.portable.walk import prepare_walk, result_of
from torch_specops.triton_kernels.sample_and_verify import sample_kernel
from torch_specops.triton_kernels.tiles import BLOCK, TILE_BLOCKS, EditedRow, count_of, load_blocks, logits_row, only
from torch_specops.triton_kernels.token_logprobs import new_heads, score_token
from torch_specops.triton_kernels.verify_drafts import DECIDING_STAGES, launch_both_stats, launch_sampling


def decode_step_(call: Call) -> None:
    if call["batch"] == 0:
        return
    prepare_walk(call)
    call.set(num_generated=None, vocab_start=0)
    rewritten = call["bias_ids"] is not None or any_penalty(call) is not None
    # The candidates are fp32, and must leave room for the token counts within the size of 16-bit logits.
    edit_requests(call, spare=prepare_thresholds(call, torch.float32 if rewritten else call["logits"].dtype, parts=10))
    call.alias(candidates="count_table")

    prepare_scores(call)
    new_block_stats(call, "raw_stats", call["scored"] and not call["processed_logprobs"])
    call.alias(scored_stats="block_stats" if call["processed_logprobs"] else "raw_stats")
    launch_both_stats(call)

    new_heads(call, call["num_rows"] * call["scored"])
    launch_sampling(call, decide_rows_kernel, decide_proposals_kernel, call["num_rows"])
    if call["batch"] <= call["num_rows"]:
        # The edits are dead by now, and a row's are wider than a request's stop rules.
        call.alias(stop_rules="edits")
    finish_step(call)


def edit_requests(call: Call, spare: int = 0) -> None:
    if call["word_starts"] is None:
        call.alias(word_starts="prompt_lengths")
    prepare_overrides(call, spare)
    new_forced(call)
    plan_rows(call, "seeds", edit_requests_kernel, warps=8)


@triton.jit
def _row_allows_other_token(row, stats, ids, ids_format, count):
    """Reads only blocks that hold an open token, so no more than one for each stop id and one other."""
    num_blocks, base, found = count_of(row.size, BLOCK), tl.cast(0, tl.int32), tl.cast(False, tl.int1)
    while ~found & (base < num_blocks):
        blocks, maxima, masses = scan_stats(stats, num_blocks, base)
        block = tl.min(tl.where((maxima <= highest_masked(row.pointer)) & (masses < INF), base + SCAN, blocks), 0)
        if block < base + SCAN:
            found = allows_other_token(row, only(block), ids, ids_format, count, False)
            block += 1
        base = block
    return found


@unspecialized
def hold_back_stop_ids_kernel(
    block_stats, logits, logits_stride, logits_stride1, edits, num_rows, vocab, plan, temperature, temperature_format,
    num_generated, num_generated_format, min_tokens, min_tokens_format,
    stop_ids, stop_ids_format, stop_ids_stride, stop_ids_width, num_stop_ids, num_stop_ids_format,
):  # fmt: skip
    """A program bans one row's stop ids, and mends their blocks' statistics. It must see what every other ban left."""
    for index in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        count = num_held_back(
            num_generated, num_generated_format, min_tokens, min_tokens_format, num_stop_ids, num_stop_ids_format,
            stop_ids_width, plan, index,
        )  # fmt: skip
        if count > 0:
            ids = row_of(stop_ids, stop_ids_stride, planned(plan, index, PARAM_ROW))
            row = logits_row(logits, logits_stride, logits_stride1, vocab, edits, index)
            stats = stats_of(block_stats, vocab, index)
            _, divisor = temperature_of(temperature, temperature_format, 0, plan, index)
            if _row_allows_other_token(row, stats, ids, stop_ids_format, count):
                for column in range(count):
                    token = load_int(ids, stop_ids_format, column)
                    if (token >= 0) & (token < vocab):
                        copy, copied = copy_of(row.edits, token)
                        tl.debug_barrier()
                        tl.store(copy, -INF, mask=copied)
                        tl.debug_barrier()
                        block = only(token // BLOCK)
                        store_stats(stats, count_of(vocab, BLOCK), block, load_blocks(row, block, False), divisor)


@unspecialized
def filter_stats_kernel(
    thresholds, block_stats, block_lists, logits, logits_stride, logits_stride1, edits, num_rows, vocab, plan,
    temperature, temperature_format, ALIGNED: tl.constexpr,
):  # fmt: skip
    """A program notes one row's threshold in its edits, and makes its block statistics those of the survivors."""
    num_blocks, block_list = count_of(vocab, BLOCK), own_blocks(block_lists, vocab)
    for index in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        threshold, stats = tl.load(thresholds + index), stats_of(block_stats, vocab, index)
        if threshold > -INF:
            set_float(edits, index, LOWEST, threshold, True)
            listed = list_blocks(block_list, stats, num_blocks, threshold)
            for base in range(0, num_blocks, SCAN):
                blocks = base + tl.arange(0, SCAN)
                tl.store(stats + blocks, -INF, mask=blocks < num_blocks)
            tl.debug_barrier()
            row = logits_row(logits, logits_stride, logits_stride1, vocab, edits, index)
            _, divisor = temperature_of(temperature, temperature_format, 0, plan, index)
            for done in range(0, listed, TILE_BLOCKS):
                chosen = listed_blocks(block_list, listed, num_blocks, done, TILE_BLOCKS)
                store_stats(stats, num_blocks, chosen, load_blocks(row, chosen, ALIGNED), divisor)


@unspecialized
def score_rows_kernel(
    row_logprobs, row_ranks, row_top_ids, row_top_logprobs, top_n, scored, verdicts, scored_stats, block_lists, heads,
    logits, logits_stride, logits_stride1, edits, num_rows, vocab, plan,
    processed_logprobs, temperature, temperature_format, ALIGNED: tl.constexpr,
):  # fmt: skip
    """A program scores the token of one row, if logprobs are wanted. Raw ones skip the edits and the temperature."""
    for index in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        if (scored != 0) & (planned(plan, index, DEPTH) >= 0):
            token, _outcome = result_of(verdicts, index)
            _, divisor = temperature_of(temperature, temperature_format, 1 - processed_logprobs, plan, index)
            row = logits_row(logits, logits_stride, logits_stride1, vocab, edits, index)
            score_token(
                row_logprobs, row_ranks, row_top_ids, row_top_logprobs, top_n, index, token, tl.cast(0, tl.int32),
                EditedRow(row.pointer, row.stride, row.size, row.edits * processed_logprobs), divisor,
                stats_of(scored_stats, vocab, index), block_lists, heads, ALIGNED,
            )  # fmt: skip


edit_requests_kernel = fuse(
    "edit_requests_kernel",
    plan_kernel,
    count_history_kernel,
    copy_overrides_kernel,
    (add_biases_kernel, {"logits": "overrides", "token_ids": "bias_ids", "num_ids": "num_bias_ids"}),
    (count_tokens_kernel, {"logits": "overrides"}),
    (penalise_kernel, {"logits": "overrides"}),
    (ban_words_kernel, {"logits": "overrides"}),
    (list_to_bitmask_kernel, {"bitmask": "allowed", "token_ids": "allowed_ids", "num_ids": "num_allowed_ids"}),
    find_forced_kernel,
    find_masks_kernel,
    note_masks_kernel,
)
_FILTER_AND_SAMPLE = hold_back_stop_ids_kernel, find_thresholds_kernel, filter_stats_kernel, sample_kernel
decide_rows_kernel = fuse("decide_rows_kernel", *_FILTER_AND_SAMPLE, score_rows_kernel)
decide_proposals_kernel = fuse(
    "decide_proposals_kernel",
    *((stage, BEFORE) for stage in _FILTER_AND_SAMPLE),
    *DECIDING_STAGES,
    (score_rows_kernel, AFTER),
)
