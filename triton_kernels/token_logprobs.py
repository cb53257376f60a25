"""The first launch summarises the scored rows; the second normalises, ranks and lists the likeliest tokens."""

import triton
import triton.language as tl

from torch_specops.triton_kernels.grid import launch_split, own_work
from torch_specops.triton_kernels.portable.batch import request_of_row, request_rows
from torch_specops.triton_kernels.portable.launch import Args, unspecialized
from torch_specops.triton_kernels.portable.values import INF, load_count, load_int, row_of, to_float
from torch_specops.triton_kernels.ranking import best_head, take
from torch_specops.triton_kernels.summary import SCAN, new_summaries, row_totals, summarise_tile
from torch_specops.triton_kernels.tiles import (
    BLOCK,
    TILE,
    blocks_of,
    count_of,
    is_aligned,
    launch_over_tiles,
    load_tokens,
    row_sizes,
    tokens_of,
)

_NAN = tl.constexpr(0x7FC00000)


def token_logprobs(args: Args) -> None:
    logits, (batch, width) = args["logits"], args["token_ids"].shape
    if batch * width == 0:
        return
    args = args | row_sizes(args) | {"width": width, "prompt": int(args["prompt"])}
    # The third plane counts each block's logits above the scored token's.
    args["summaries"] = new_summaries(logits, 3)
    launch_over_tiles(summarise_scored_kernel, logits, is_aligned(logits), args)
    launch_split(score_tokens_kernel, batch, min(width, 1024), args)


@triton.jit
def _scored_rows(
    cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, num_tokens, num_tokens_step,
    request, num_rows, width, prompt,
):  # fmt: skip
    """The request's first scored row, and how many of its entries have a row."""
    start, first, end = request_rows(cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, request, num_rows)
    count = tl.where(prompt != 0, first - start, end - first)
    count = tl.minimum(count, load_count(num_tokens, num_tokens_step, request, width))
    return tl.where(prompt != 0, start, first), count


@unspecialized
def summarise_scored_kernel(
    summaries, summaries_stride, logits, logits_stride, logits_stride1, num_rows, vocab,
    cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, batch, prompt,
    token_ids, token_ids_step, token_ids_stride, width, num_tokens, num_tokens_step, splits, ALIGNED: tl.constexpr,
):  # fmt: skip
    first_row, row_step, split = own_work(splits)
    num_blocks = count_of(vocab, BLOCK)
    for row in range(first_row, num_rows, row_step):
        request = request_of_row(cu_rows, cu_rows_step, row, batch)
        first, count = _scored_rows(
            cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, num_tokens, num_tokens_step,
            request, num_rows, width, prompt,
        )  # fmt: skip
        j = row - first
        token = load_int(row_of(token_ids, token_ids_stride, request), token_ids_step, j, (j >= 0) & (j < count), -1)
        if (token >= 0) & (token < vocab):
            own, summary = row_of(logits, logits_stride, row), row_of(summaries, summaries_stride, row)
            scored = to_float(tl.load(row_of(own, logits_stride1, token)))
            for tile in range(split, count_of(vocab, TILE), splits):
                blocks = blocks_of(tile)
                values = load_tokens(own, logits_stride1, tokens_of(blocks), vocab, ALIGNED)
                summarise_tile(summary, num_blocks, blocks, values, 1.0)
                above = tl.sum(tl.where(values > scored, 1.0, 0.0), 1)
                tl.store(summary + 2 * num_blocks + blocks, above, mask=blocks < num_blocks)


@triton.jit
def _rank(above, num_blocks):
    rank = tl.cast(1, tl.int32)
    for base in range(0, num_blocks, SCAN):
        blocks = base + tl.arange(0, SCAN)
        rank += tl.sum(tl.load(above + blocks, mask=blocks < num_blocks, other=0.0).to(tl.int32), 0)
    return rank


@triton.jit
def _list_likeliest(ids, logprobs, top_n, maxima, row, stride, vocab, top, log_total):
    """Returns how many it listed. The blocks' maxima serve as heads, and are used up."""
    listed, last_score, last_token = tl.cast(0, tl.int32), tl.cast(INF, tl.float32), tl.cast(0, tl.int32)
    while (listed < top_n) & (last_score > -INF):
        score, block = best_head(maxima, count_of(vocab, BLOCK))
        if score > -INF:
            tokens = block * BLOCK + tl.arange(0, BLOCK)
            values = load_tokens(row, stride, tokens, vocab, False)
            last_token = take(maxima + block, values, tokens, score, last_score, last_token)
            tl.store(ids + listed, last_token)
            tl.store(logprobs + listed, score - top - log_total)
            listed += 1
        last_score = score
    return listed


@unspecialized
def score_tokens_kernel(
    token_logprobs, ranks, top_ids, top_logprobs, top_n,
    summaries, summaries_stride, logits, logits_stride, logits_stride1, num_rows, vocab,
    cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, batch, prompt,
    token_ids, token_ids_step, token_ids_stride, width, num_tokens, num_tokens_step, splits,
):  # fmt: skip
    first_request, request_step, split = own_work(splits)
    num_blocks = count_of(vocab, BLOCK)
    for request in range(first_request, batch, request_step):
        first, count = _scored_rows(
            cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, num_tokens, num_tokens_step,
            request, num_rows, width, prompt,
        )  # fmt: skip
        for j in range(split, width, splits):
            entry = tl.cast(request, tl.int64) * width + j
            ids, logprobs = top_ids + entry * top_n, top_logprobs + entry * top_n
            logprob, rank, listed = tl.cast(0.0, tl.float32), tl.cast(-1, tl.int32), tl.cast(0, tl.int32)
            token = load_int(row_of(token_ids, token_ids_stride, request), token_ids_step, j, j < count, -1)
            if (token >= 0) & (token < vocab):
                own, summary = row_of(logits, logits_stride, first + j), row_of(summaries, summaries_stride, first + j)
                top, total, status = row_totals(summary, num_blocks, 1.0)
                logprob = tl.cast(_NAN, tl.int32).to(tl.float32, bitcast=True)
                if status == 0:
                    log_total = tl.log(total)
                    logprob = to_float(tl.load(row_of(own, logits_stride1, token))) - top - log_total
                    rank = _rank(summary + 2 * num_blocks, num_blocks)
                    listed = _list_likeliest(ids, logprobs, top_n, summary, own, logits_stride1, vocab, top, log_total)
            tl.store(token_logprobs + entry, logprob)
            tl.store(ranks + entry, rank)
            for base in range(listed, top_n, BLOCK):
                places = base + tl.arange(0, BLOCK)
                tl.store(ids + places, -1, mask=places < top_n)
                tl.store(logprobs + places, -INF, mask=places < top_n)
