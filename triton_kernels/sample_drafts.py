"""Three launches: plan; each row's block statistics; each row's children in order, reading one block for each.

Blocks are those of the target's vocabulary. In a compact one, each is a run of up to 256 columns.
"""

import triton
import triton.language as tl

from torch_specops.triton_kernels.block_stats import (
    SCAN,
    new_block_stats,
    row_totals,
    scan_stats,
    stats_of,
    store_stats,
)
from torch_specops.triton_kernels.draw import Sampling, block_scores, token_scores
from torch_specops.triton_kernels.portable.children import (
    depth_of,
    first_column,
    noise_of,
    plan_children,
    to_chances,
    token_at,
)
from torch_specops.triton_kernels.portable.filtering import temperature_of
from torch_specops.triton_kernels.portable.lanes import pad_results
from torch_specops.triton_kernels.portable.launch import Call, own_work, unspecialized
from torch_specops.triton_kernels.portable.plan import DEPTH, planned
from torch_specops.triton_kernels.portable.ranking import best_head, take
from torch_specops.triton_kernels.portable.values import INF, row_of, to_float
from torch_specops.triton_kernels.tiles import (
    BLOCK,
    TILE,
    blocks_of,
    count_of,
    launch_over_tiles,
    load_one,
    load_raw,
    logits_row,
    only,
)


def sample_drafts(call: Call) -> None:
    plan_children(call)
    new_block_stats(call)
    launch_over_tiles(call, draft_stats_kernel)
    call.launch(take_children_kernel, call["num_rows"], warps=8)


@triton.jit
def _load_runs(row, block_starts, block_starts_len, blocks):
    """(columns, which of them belong to their block, logits), each [blocks, BLOCK]."""
    columns = first_column(block_starts, block_starts_len, blocks, row.size)[:, None] + tl.arange(0, BLOCK)[None, :]
    inside = columns < first_column(block_starts, block_starts_len, blocks + 1, row.size)[:, None]
    return columns, inside, tl.where(inside, to_float(tl.load(row_of(row.pointer, row.stride, columns), inside)), -INF)


@unspecialized
def draft_stats_kernel(
    block_stats, logits, logits_stride, logits_stride1, logits_width, num_rows, vocab, plan, block_starts,
    block_starts_len, temperature, temperature_format, splits, ALIGNED: tl.constexpr,
):  # fmt: skip
    """A program stores the statistics of some tiles of a row."""
    first_row, row_step, split = own_work(splits)
    num_blocks = count_of(vocab, BLOCK)
    for index in range(first_row, num_rows, row_step):
        if planned(plan, index, DEPTH) >= 0:
            row = logits_row(logits, logits_stride, logits_stride1, logits_width, None, index)
            _, divisor = temperature_of(temperature, temperature_format, 0, plan, index)
            stats = stats_of(block_stats, vocab, index)
            for tile in range(split, count_of(vocab, TILE), splits):
                blocks = blocks_of(tile)
                if block_starts_len == 0:
                    store_stats(stats, num_blocks, blocks, load_raw(row, blocks, ALIGNED), divisor)
                else:
                    _columns, _inside, values = _load_runs(row, block_starts, block_starts_len, blocks)
                    store_stats(stats, num_blocks, blocks, values, divisor)


@triton.jit
def _score_blocks(sampling, stats, num_blocks):
    """The block statistics are used up: they become the heads and the blocks' scores."""
    for base in range(0, num_blocks, SCAN):
        blocks, maxima, masses = scan_stats(stats, num_blocks, base)
        noisy = block_scores(sampling, blocks, maxima, masses)
        tl.debug_barrier()
        tl.store(stats + blocks, noisy, mask=blocks < num_blocks)
        tl.store(stats + num_blocks + blocks, noisy, mask=blocks < num_blocks)
    tl.debug_barrier()


@unspecialized
def take_children_kernel(
    children, child_logprobs, num_children, block_stats, logits, logits_stride, logits_stride1, logits_width, num_rows,
    vocab, plan, depths, depths_format, temperature, temperature_format, seeds, seeds_format, with_distribution,
    block_starts, block_starts_len, vocab_ids, vocab_ids_format, sharpness,
):  # fmt: skip
    """A program takes a row's tokens in the order of their Gumbel-max scores, or of their logits if it is greedy."""
    num_blocks = count_of(vocab, BLOCK)
    for index in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        tokens, logprobs = row_of(children, num_children, index), row_of(child_logprobs, num_children, index)
        depth, count = depth_of(depths, depths_format, plan, index), tl.cast(0, tl.int32)
        if depth >= 0:
            greedy, divisor = temperature_of(temperature, temperature_format, 0, plan, index)
            stats = stats_of(block_stats, vocab, index)
            top, total, status = row_totals(stats, num_blocks, divisor)
            if status == 0:
                seed, position, stream = noise_of(seeds, seeds_format, with_distribution, plan, index, depth)
                sampling = Sampling(top, divisor, greedy, seed, position, stream)
                row = logits_row(logits, logits_stride, logits_stride1, logits_width, None, index)
                _score_blocks(sampling, stats, num_blocks)
                last_score, column = tl.cast(INF, tl.float32), tl.cast(0, tl.int32)
                score, block = best_head(stats, num_blocks)
                while (count < num_children) & (score > -INF):
                    columns, inside, values = _load_runs(row, block_starts, block_starts_len, only(block))
                    ids = token_at(vocab_ids, vocab_ids_format, columns, inside)
                    scores = tl.reshape(token_scores(sampling, ids, values), (BLOCK,))
                    if not greedy:
                        scores = tl.load(stats + num_blocks + block) + (scores - tl.max(scores))
                    first = first_column(block_starts, block_starts_len, block, row.size)
                    # Ids that do not increase may leave no such column.
                    column = tl.minimum(take(stats + block, scores, first, score, last_score, column), row.size - 1)
                    logprob = (load_one(row, column) - top) / divisor - tl.log(total)
                    tl.store(tokens + count, token_at(vocab_ids, vocab_ids_format, column))
                    tl.store(logprobs + count, tl.where(sharpness > 0, score, logprob))
                    count, last_score = count + 1, score
                    score, block = best_head(stats, num_blocks)
                if sharpness > 0:
                    to_chances(logprobs, count, score, divisor, sharpness)
        pad_results(tokens, logprobs, -INF, count, num_children)
