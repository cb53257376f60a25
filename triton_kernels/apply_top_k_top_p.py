"""After the plan, three launches: the block statistics, each row's threshold, and the ban on what lies below it.

The last reads only the blocks that keep a token, so in all the logits are read about once and written once.
"""

import torch
import triton.language as tl

from torch_specops.triton_kernels.block_stats import launch_block_stats, new_block_lists, own_blocks, stats_of
from torch_specops.triton_kernels.filter_search import lowest_kept
from torch_specops.triton_kernels.portable.filtering import any_filter, filters_of
from torch_specops.triton_kernels.portable.fuse import fuse
from torch_specops.triton_kernels.portable.launch import Call, cdiv, own_work, unspecialized
from torch_specops.triton_kernels.portable.plan import (
    DEPTH,
    PARAM_ROW,
    PARAM_SLOT,
    plan_kernel,
    plan_rows,
    planned,
    rows_of,
    set_rows,
)
from torch_specops.triton_kernels.portable.values import INF, row_of, to_float
from torch_specops.triton_kernels.tiles import (
    BLOCK,
    TILE,
    blocks_of,
    count_of,
    launch_over_tiles,
    load_unless,
    logits_row,
    store_banned,
    tokens_of,
)

# The low bits of an fp32 value that are 0 when it came from this dtype.
_SPARE_BITS = {torch.float32: 0, torch.float16: 13, torch.bfloat16: 16}


def apply_top_k_top_p_(call: Call) -> None:
    if not any_filter(call):
        return
    plan_rows(call, "temperature", plan_filters_kernel)
    launch_block_stats(call)
    call.scratch("candidates", prepare_thresholds(call, call["logits"].dtype), dtype=call["logits"].dtype)
    # Two programs fit a multiprocessor with 128 registers each, but only aligned 16-bit rows do without more.
    lean = call["ALIGNED"] and call["logits"].dtype != torch.float32
    call.launch(find_thresholds_kernel, call["num_rows"], warps=8, registers=128 if lean else 255)
    launch_over_tiles(call, ban_below_kernel)


def prepare_thresholds(call: Call, dtype: torch.dtype, parts: int = 4) -> int:
    """Returns how many logits `candidates` must hold, which the caller provides. Every logit fits `dtype`."""
    num_rows = call["num_rows"]
    # When more than one of a row's `parts` may survive, copying gains little and the search reads the row itself.
    capacity = cdiv(call["vocab"], parts * BLOCK.value) * BLOCK.value if any_filter(call) else 0
    call.scratch("thresholds", num_rows, dtype=torch.float32)
    new_block_lists(call, num_rows)
    call.set(capacity=capacity, spare_bits=_SPARE_BITS[dtype])
    return call.programs_for(num_rows) * capacity


@unspecialized
def skip_unfiltered_kernel(
    plan, batch, vocab, temperature, temperature_format, top_k, top_k_format, top_p, top_p_format, min_p, min_p_format
):  # fmt: skip
    """A program marks the rows of one request as skipped, unless it has a filter."""
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        first, end = rows_of(plan, request)
        if first < end:
            is_filtered, _, _, _, _ = filters_of(
                temperature, temperature_format, top_k, top_k_format, top_p, top_p_format, min_p, min_p_format,
                planned(plan, request, PARAM_SLOT), vocab,
            )  # fmt: skip
            if not is_filtered:
                set_rows(plan, first, end, DEPTH, -1)


plan_filters_kernel = fuse("plan_filters_kernel", plan_kernel, skip_unfiltered_kernel)


@unspecialized
def find_thresholds_kernel(
    thresholds, block_stats, block_lists, candidates, capacity,
    logits, logits_stride, logits_stride1, edits, num_rows, vocab, plan,
    temperature, temperature_format, top_k, top_k_format, top_p, top_p_format, min_p, min_p_format,
    spare_bits, ALIGNED: tl.constexpr,
):  # fmt: skip
    """A program finds the lowest logit of one row that min-p, top-k and top-p keep; -inf if they keep all."""
    for index in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        threshold = tl.cast(-INF, tl.float32)
        if planned(plan, index, DEPTH) >= 0:
            is_filtered, divisor, own_top_k, own_top_p, own_min_p = filters_of(
                temperature, temperature_format, top_k, top_k_format, top_p, top_p_format, min_p, min_p_format,
                planned(plan, index, PARAM_ROW), vocab,
            )  # fmt: skip
            if is_filtered:
                threshold = lowest_kept(
                    logits_row(logits, logits_stride, logits_stride1, vocab, edits, index),
                    stats_of(block_stats, vocab, index), own_blocks(block_lists, vocab),
                    row_of(candidates, capacity, tl.program_id(0)), capacity,
                    divisor, own_top_k, own_top_p, own_min_p, spare_bits, ALIGNED,
                )  # fmt: skip
        tl.store(thresholds + index, threshold)


@unspecialized
def ban_below_kernel(
    thresholds, block_stats, logits, logits_stride, logits_stride1, num_rows, vocab, splits, ALIGNED: tl.constexpr
):
    """A program bans the logits below the threshold in some tiles of a row."""
    first_row, row_step, split = own_work(splits)
    for index in range(first_row, num_rows, row_step):
        threshold, stats = tl.load(thresholds + index), stats_of(block_stats, vocab, index)
        row = logits_row(logits, logits_stride, logits_stride1, vocab, None, index)
        if threshold > -INF:
            for tile in range(split, count_of(vocab, TILE), splits):
                blocks = blocks_of(tile)
                maxima = tl.load(stats + blocks[:, None], mask=blocks[:, None] < count_of(vocab, BLOCK), other=-INF)
                values = load_unless(row, tokens_of(blocks), maxima < threshold, ALIGNED)
                store_banned(row, tokens_of(blocks), values, to_float(values) < threshold, maxima > -INF, ALIGNED)
