"""Three launches: summarise the rows, find each row's threshold, and ban what lies below it.

The last reads only the blocks that keep a token, so in all the logits are read about once and written once.
"""

import torch
import triton
import triton.language as tl

from torch_specops.triton_kernels.cut_search import (
    gather_candidates,
    highest_reaching,
    lowest_with_weight,
    mass_from,
    nucleus_floor,
)
from torch_specops.triton_kernels.grid import cdiv, launch_split, own_work
from torch_specops.triton_kernels.portable.batch import GREEDY_BELOW, locate_row, slot_of
from torch_specops.triton_kernels.portable.launch import Args, unspecialized
from torch_specops.triton_kernels.portable.values import INF, load_float, load_int, row_of, to_float
from torch_specops.triton_kernels.summary import SCAN, new_summaries, row_totals, summarise_split
from torch_specops.triton_kernels.tiles import (
    BLOCK,
    TILE,
    blocks_of,
    count_of,
    is_aligned,
    launch_over_tiles,
    load_unless,
    row_sizes,
    store_banned,
    tokens_of,
)

# The low bits of an fp32 value that are 0 when it came from this dtype.
_SPARE_BITS = {torch.float32: 0, torch.float16: 13, torch.bfloat16: 16}


def apply_top_k_top_p_(args: Args) -> None:
    logits, sizes = args["logits"], row_sizes(args)
    if sizes["batch"] == 0 or all(args[name] is None for name in ("top_k", "top_p", "min_p")):
        return
    num_rows, vocab = logits.shape
    aligned = is_aligned(logits)
    # When more than a quarter of a row may survive, copying gains little and the search reads the row itself.
    capacity = cdiv(vocab, 4 * TILE.value) * TILE.value
    args = args | sizes
    args |= {
        "summaries": new_summaries(logits),
        "thresholds": logits.new_empty((num_rows,), dtype=torch.float32),
        "block_lists": logits.new_empty((num_rows, cdiv(vocab, BLOCK.value)), dtype=torch.int32),
        "candidates": logits.new_empty((num_rows, capacity)),
        "capacity": capacity,
        "num_params": args["temperature"].shape[0],
    }
    launch_over_tiles(summarise_cut_rows_kernel, logits, aligned, args)
    constants = {"SPARE_BITS": _SPARE_BITS[logits.dtype], "ALIGNED": aligned}
    launch_split(find_thresholds_kernel, num_rows, 1, args, 128 if aligned else 255, num_warps=8, **constants)
    launch_over_tiles(ban_below_kernel, logits, aligned, args)


@triton.jit
def _cuts_of_row(
    cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, batch, temperature, temperature_step,
    top_k, top_k_step, top_p, top_p_step, min_p, min_p_step, param_slots, param_slots_step, num_params,
    row, num_rows, vocab,
):  # fmt: skip
    """(whether the row is cut at all, temperature, top_k or 0, top_p, min_p)."""
    request, j = locate_row(cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, row, batch, num_rows)
    p = slot_of(param_slots, param_slots_step, request, num_params)
    heat, k = tl.cast(0.0, tl.float32), tl.cast(0, tl.int32)
    share, fraction = tl.cast(1.0, tl.float32), tl.cast(0.0, tl.float32)
    if (j >= 0) & (p >= 0):
        heat, k = load_float(temperature, temperature_step, p, 0.0), load_int(top_k, top_k_step, p)
        share, fraction = load_float(top_p, top_p_step, p, 1.0), load_float(min_p, min_p_step, p, 0.0)
    k = tl.where((k > 0) & (k < vocab), k, 0)
    return (heat >= GREEDY_BELOW) & ((k > 0) | (share < 1.0) | (fraction > 0.0)), heat, k, share, fraction


@unspecialized
def summarise_cut_rows_kernel(
    summaries, summaries_stride, logits, logits_stride, logits_stride1, num_rows, vocab,
    cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, batch, temperature, temperature_step,
    top_k, top_k_step, top_p, top_p_step, min_p, min_p_step, param_slots, param_slots_step, num_params,
    splits, ALIGNED: tl.constexpr,
):  # fmt: skip
    first_row, row_step, split = own_work(splits)
    for row in range(first_row, num_rows, row_step):
        cuts = _cuts_of_row(
            cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, batch, temperature, temperature_step,
            top_k, top_k_step, top_p, top_p_step, min_p, min_p_step, param_slots, param_slots_step, num_params,
            row, num_rows, vocab,
        )  # fmt: skip
        if cuts[0]:
            summary, own = row_of(summaries, summaries_stride, row), row_of(logits, logits_stride, row)
            summarise_split(summary, own, logits_stride1, vocab, cuts[1], split, splits, ALIGNED)


@triton.jit
def _threshold(
    summary, block_list, candidates, capacity, row, stride, vocab, heat, k, share, fraction,
    SPARE_BITS: tl.constexpr, ALIGNED: tl.constexpr,
):  # fmt: skip
    num_blocks = count_of(vocab, BLOCK)
    top, total, status = row_totals(summary, num_blocks, heat)
    lowest = lowest_with_weight(tl.log(tl.where(fraction > 0.0, tl.minimum(fraction, 1.0), 0.0)), top, heat)
    if (status == 0) & ((k > 0) | (share < 1.0)):
        goal, renormalised = k.to(tl.float32), (k > 0) | (fraction > 0.0)
        if not renormalised:
            lowest = nucleus_floor(summary, num_blocks, top, heat, (1.0 - share) * total)
        elif (k > 0) & (k <= num_blocks):
            # The k-th largest logit is at least the k-th largest of the blocks' maxima.
            lowest = highest_reaching(goal, False, lowest, summary, 1, num_blocks, top, heat, SPARE_BITS, SCAN, False)
        count = gather_candidates(candidates, capacity, block_list, summary, row, stride, vocab, lowest, ALIGNED)
        values, step = candidates, tl.cast(1, tl.int64)
        if count > capacity:
            values, step, count = row, stride.to(tl.int64), vocab
        # Stage 0 is top-k and stage 1 is top-p.
        for stage in range(tl.where(k > 0, 0, 1), tl.where(share < 1.0, 2, 1)):
            if stage == 1:
                if renormalised:
                    total = mass_from(lowest, values, step, count, top, heat, ALIGNED)
                goal = share * total
            lowest = highest_reaching(
                goal, stage == 1, lowest, values, step, count, top, heat, SPARE_BITS, TILE, ALIGNED
            )
    return tl.where(status == 0, lowest, -INF)


@unspecialized
def find_thresholds_kernel(
    thresholds, summaries, summaries_stride, block_lists, block_lists_stride, candidates, capacity,
    logits, logits_stride, logits_stride1, num_rows, vocab,
    cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, batch, temperature, temperature_step,
    top_k, top_k_step, top_p, top_p_step, min_p, min_p_step, param_slots, param_slots_step, num_params,
    splits, SPARE_BITS: tl.constexpr, ALIGNED: tl.constexpr,
):  # fmt: skip
    first_row, row_step, _ = own_work(splits)
    for row in range(first_row, num_rows, row_step):
        is_cut, heat, k, share, fraction = _cuts_of_row(
            cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, batch, temperature, temperature_step,
            top_k, top_k_step, top_p, top_p_step, min_p, min_p_step, param_slots, param_slots_step, num_params,
            row, num_rows, vocab,
        )  # fmt: skip
        threshold = tl.cast(-INF, tl.float32)
        if is_cut:
            threshold = _threshold(
                row_of(summaries, summaries_stride, row), row_of(block_lists, block_lists_stride, row),
                row_of(candidates, capacity, row), capacity, row_of(logits, logits_stride, row), logits_stride1, vocab,
                heat, k, share, fraction, SPARE_BITS, ALIGNED,
            )  # fmt: skip
        tl.store(thresholds + row, threshold)


@unspecialized
def ban_below_kernel(
    thresholds, summaries, summaries_stride, logits, logits_stride, logits_stride1, num_rows, vocab,
    splits, ALIGNED: tl.constexpr,
):  # fmt: skip
    first_row, row_step, split = own_work(splits)
    for row in range(first_row, num_rows, row_step):
        threshold = tl.load(thresholds + row)
        summary, own = row_of(summaries, summaries_stride, row), row_of(logits, logits_stride, row)
        for tile in range(split, tl.where(threshold > -INF, count_of(vocab, TILE), 0), splits):
            blocks = blocks_of(tile)
            maxima = tl.load(summary + blocks[:, None], mask=blocks[:, None] < count_of(vocab, BLOCK), other=-INF)
            tokens = tokens_of(blocks)
            values = load_unless(own, logits_stride1, tokens, vocab, maxima < threshold, ALIGNED)
            banned = to_float(values) < threshold
            store_banned(own, logits_stride1, tokens, vocab, values, banned, maxima > -INF, ALIGNED)
