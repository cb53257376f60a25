"""Plan; the scored rows' block statistics; then each token's logprob, rank and top-n, from the blocks that matter."""

import torch
import triton
import triton.language as tl

from torch_specops.triton_kernels.block_stats import (
    SCAN,
    launch_block_stats,
    list_blocks,
    listed_blocks,
    new_block_lists,
    own_blocks,
    row_totals,
    scan_stats,
    stats_of,
)
from torch_specops.triton_kernels.portable.filtering import temperature_of
from torch_specops.triton_kernels.portable.fuse import fuse
from torch_specops.triton_kernels.portable.lanes import LANES, lanes, pad_results
from torch_specops.triton_kernels.portable.launch import Call, cdiv, unspecialized
from torch_specops.triton_kernels.portable.plan import (
    DEPTH,
    TOKEN,
    cell,
    plan_kernel,
    plan_rows,
    planned,
    rows_of,
    set_rows,
)
from torch_specops.triton_kernels.portable.ranking import best_head, take
from torch_specops.triton_kernels.portable.scored import scored_entries
from torch_specops.triton_kernels.portable.values import INF, not_a_number, order_key, quotient, row_of, value_of_key
from torch_specops.triton_kernels.tiles import (
    BLOCK,
    TILE_BLOCKS,
    count_of,
    load_blocks,
    load_one,
    logits_row,
    only,
)


def token_logprobs(call: Call) -> None:
    if call["token_ids"].numel() == 0:
        return
    plan_rows(call, "temperature", plan_scores_kernel)
    call.scratch("larger", call["num_rows"], cdiv(call["vocab"], BLOCK.value))
    launch_block_stats(call)
    # Each program has scratch, so there are no more of them than rows.
    programs = min(call["token_ids"].numel(), max(call["num_rows"], 1))
    new_block_lists(call, programs)
    new_heads(call, programs)
    call.launch(score_tokens_kernel, programs, warps=8)


def new_heads(call: Call, items: int) -> None:
    call.scratch("heads", call.programs_for(items), cdiv(call["vocab"], BLOCK.value), dtype=torch.float32)


@unspecialized
def skip_unscored_kernel(
    plan, batch, vocab, token_ids, token_ids_format, token_ids_stride, token_ids_width, num_tokens, num_tokens_format,
    path, path_format, path_stride,
):  # fmt: skip
    """A program marks the rows of one request as skipped, but for those that score a token. Each notes one."""
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        first, end = rows_of(plan, request)
        set_rows(plan, first, end, DEPTH, -1)
        tl.debug_barrier()
        for base in range(0, token_ids_width, LANES):
            rows, tokens = scored_entries(
                token_ids, token_ids_format, token_ids_stride, token_ids_width, num_tokens, num_tokens_format,
                path, path_format, path_stride, plan, vocab, request, base + lanes(),
            )  # fmt: skip
            tl.store(cell(plan, rows, DEPTH), 0, mask=tokens >= 0)
            tl.atomic_max(cell(plan, rows, TOKEN), tokens, mask=tokens >= 0, sem="relaxed")


plan_scores_kernel = fuse("plan_scores_kernel", plan_kernel, skip_unscored_kernel)


@triton.jit
def _rank(logit, row, stats, block_list, ALIGNED: tl.constexpr):
    num_blocks, larger = count_of(row.size, BLOCK), tl.zeros((TILE_BLOCKS,), tl.float32)
    listed = list_blocks(block_list, stats, num_blocks, value_of_key(order_key(logit) + 1))
    for done in range(0, listed, TILE_BLOCKS):
        values = load_blocks(row, listed_blocks(block_list, listed, num_blocks, done, TILE_BLOCKS), ALIGNED)
        larger += tl.sum(tl.where(values > logit, 1.0, 0.0), 1)
    return 1 + tl.sum(larger, 0).to(tl.int32)


@triton.jit
def _list_likeliest(ids, logprobs, top_n, row, stats, heads, top, divisor, log_total):
    """Returns how many it listed. The heads start as the blocks' maxima."""
    num_blocks = count_of(row.size, BLOCK)
    if top_n > 0:
        for base in range(0, num_blocks, SCAN):
            blocks, maxima, _ = scan_stats(stats, num_blocks, base)
            tl.store(heads + blocks, maxima, mask=blocks < num_blocks)
    tl.debug_barrier()
    listed, last_score, last_token = tl.cast(0, tl.int32), tl.cast(INF, tl.float32), tl.cast(0, tl.int32)
    while (listed < top_n) & (last_score > -INF):
        score, block = best_head(heads, num_blocks)
        if score > -INF:
            values = tl.reshape(load_blocks(row, only(block), False), (BLOCK,))
            last_token = take(heads + block, values, block * BLOCK, score, last_score, last_token)
            tl.store(ids + listed, last_token)
            tl.store(logprobs + listed, quotient(score - top, divisor) - log_total)
            listed += 1
        last_score = score
    return listed


@triton.jit
def score_token(
    token_logprobs, ranks, top_ids, top_logprobs, top_n, entry, token, rank, row, divisor, stats, block_lists, heads,
    ALIGNED: tl.constexpr,
):  # fmt: skip
    """Fills one entry of the four results; with padding, if the token is negative. A `rank` of 0 is not yet known."""
    ids, logprobs, vocab = row_of(top_ids, top_n, entry), row_of(top_logprobs, top_n, entry), row.size
    logprob, listed, status = tl.cast(0.0, tl.float32), tl.cast(0, tl.int32), tl.cast(-1, tl.int32)
    if token >= 0:
        top, total, status = row_totals(stats, count_of(vocab, BLOCK), divisor)
        logprob = not_a_number()
        if status == 0:
            logit, log_total, own_heads = load_one(row, token), tl.log(total), own_blocks(heads, vocab)
            logprob = quotient(logit - top, divisor) - log_total
            if rank == 0:
                rank = _rank(logit, row, stats, own_blocks(block_lists, vocab), ALIGNED)
            listed = _list_likeliest(ids, logprobs, top_n, row, stats, own_heads, top, divisor, log_total)
    tl.store(token_logprobs + entry, logprob)
    tl.store(ranks + entry, tl.where(status == 0, rank, -1))
    pad_results(ids, logprobs, -INF, listed, top_n)


@unspecialized
def score_tokens_kernel(
    token_logprobs, ranks, top_ids, top_logprobs, top_n, block_stats, larger, block_lists, heads,
    logits, logits_stride, logits_stride1, vocab, plan, batch,
    token_ids, token_ids_format, token_ids_stride, token_ids_width, num_tokens, num_tokens_format,
    path, path_format, path_stride, temperature, temperature_format, ALIGNED: tl.constexpr,
):  # fmt: skip
    """A program scores one entry of `token_ids` on its row."""
    for entry in range(tl.program_id(0), batch * token_ids_width, tl.num_programs(0)):
        index, token = scored_entries(
            token_ids, token_ids_format, token_ids_stride, token_ids_width, num_tokens, num_tokens_format,
            path, path_format, path_stride, plan, vocab, entry // token_ids_width, entry % token_ids_width,
        )  # fmt: skip
        divisor, rank, num_blocks = tl.cast(1.0, tl.float32), tl.cast(0, tl.int32), count_of(vocab, BLOCK)
        if token >= 0:
            _, divisor = temperature_of(temperature, temperature_format, 0, plan, index)
            # The dense pass has ranked this token. To rank an unlikely one here would read the whole row again.
            if token == planned(plan, index, TOKEN):
                rank += 1
                for base in range(0, num_blocks, SCAN):
                    blocks = base + tl.arange(0, SCAN)
                    rank += tl.sum(tl.load(row_of(larger, num_blocks, index) + blocks, blocks < num_blocks, other=0), 0)
        score_token(
            token_logprobs, ranks, top_ids, top_logprobs, top_n, entry, token, rank,
            logits_row(logits, logits_stride, logits_stride1, vocab, None, index), divisor,
            stats_of(block_stats, vocab, index), block_lists, heads, ALIGNED,
        )  # fmt: skip
