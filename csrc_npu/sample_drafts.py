"""Three launches: plan; each row's block statistics; each row's children in order, reading one block for each.

A block's mass is relative to its own largest logit, since a later child's weight may be too small for fp32.
"""

import torch
import triton
import triton.language as tl

from torch_specops.csrc_npu.draw import TILE_BLOCKS, with_noise
from torch_specops.csrc_npu.tiles import TILE, load_tile, nan_as_inf, status_of, store_tile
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
from torch_specops.triton_kernels.portable.launch import Call, cdiv, unspecialized
from torch_specops.triton_kernels.portable.noise import DRAW_BLOCK, gumbel
from torch_specops.triton_kernels.portable.ranking import best_head, take
from torch_specops.triton_kernels.portable.values import INF, row_of

# Blocks that are looked at in one step.
_SCAN = tl.constexpr(256)


def sample_drafts(call: Call) -> None:
    if call["vocab_ids"] is not None:
        call.set(vocab_ids=call["vocab_ids"].int())
    plan_children(call)
    for name in ("maxima", "masses"):
        call.scratch(name, call["num_rows"], cdiv(call["vocab"], DRAW_BLOCK.value), dtype=torch.float32)
    call.launch(weigh_blocks_kernel, call["num_rows"])
    call.launch(take_children_kernel, call["num_rows"])


@unspecialized
def weigh_blocks_kernel(
    maxima, maxima_width, masses, logits, logits_stride, num_rows, vocab, plan, depths, depths_format,
    temperature, temperature_format, logits_width, block_starts, block_starts_len,
):  # fmt: skip
    """A program reads a row, and stores each block's largest logit and its mass."""
    for row in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        depth = depth_of(depths, depths_format, plan, row)
        if depth >= 0:
            _, divisor = temperature_of(temperature, temperature_format, 0, plan, row)
            own = row_of(logits, logits_stride, row)
            own_maxima, own_masses = row_of(maxima, maxima_width, row), row_of(masses, maxima_width, row)
            if block_starts_len == 0:
                for base in range(0, vocab, TILE):
                    values = nan_as_inf(load_tile(own, base, vocab))
                    values = tl.reshape(values, (TILE_BLOCKS, DRAW_BLOCK))
                    tops = tl.max(values, 1)
                    weights = tl.exp((values - tl.where(tops > -INF, tops, 0.0)[:, None]) / divisor)
                    store_tile(own_maxima, base // DRAW_BLOCK, maxima_width, tops)
                    store_tile(own_masses, base // DRAW_BLOCK, maxima_width, tl.sum(weights, 1))
            else:
                for block in range(maxima_width):
                    first = first_column(block_starts, block_starts_len, block, logits_width)
                    end = first_column(block_starts, block_starts_len, block + 1, logits_width)
                    run = nan_as_inf(load_tile(own, first, tl.maximum(first, end), DRAW_BLOCK))
                    top = tl.max(run, 0)
                    tl.store(own_maxima + block, top)
                    tl.store(own_masses + block, tl.sum(tl.exp((run - tl.where(top > -INF, top, 0.0)) / divisor), 0))


@triton.jit
def _score_blocks(maxima, masses, num_blocks, top, divisor, greedy, seed, position, stream):
    """Returns the row's total weight. Both `maxima` and `masses` become the blocks' Gumbel-max scores."""
    total = 0.0
    for base in range(0, num_blocks, _SCAN):
        scores = load_tile(maxima, base, num_blocks, _SCAN)
        own = load_tile(masses, base, num_blocks, _SCAN)
        log_weights = tl.where(own > 0, (scores - top) / divisor + tl.log(own), -INF)
        total += tl.sum(tl.exp(log_weights), 0)
        if greedy == 0:
            scores = with_noise(log_weights, seed, position, stream, base)
        store_tile(maxima, base, num_blocks, scores)
        store_tile(masses, base, num_blocks, scores)
    return total


@unspecialized
def take_children_kernel(
    children, child_logprobs, num_children, maxima, maxima_width, masses, logits, logits_stride, num_rows, plan,
    depths, depths_format, temperature, temperature_format, seeds, seeds_format, with_distribution,
    logits_width, block_starts, block_starts_len, vocab_ids, vocab_ids_format, sharpness,
):  # fmt: skip
    """A program takes a row's tokens in the order of their Gumbel-max scores, or of their logits if it is greedy.

    A block's *head* is the best score that it has left. Only vectors are loaded from what this launch stores.
    """
    for row in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        tokens, logprobs = row_of(children, num_children, row), row_of(child_logprobs, num_children, row)
        heads, noisy = row_of(maxima, maxima_width, row), row_of(masses, maxima_width, row)
        own, depth, count = row_of(logits, logits_stride, row), depth_of(depths, depths_format, plan, row), 0
        top = -INF
        if depth >= 0:
            top, _ = best_head(heads, maxima_width)
        status = status_of(top)
        if status == 0:
            greedy, divisor = temperature_of(temperature, temperature_format, 0, plan, row)
            seed, position, stream = noise_of(seeds, seeds_format, with_distribution, plan, row, depth)
            total = _score_blocks(heads, noisy, maxima_width, top, divisor, greedy, seed, position, stream)
            last_score, column = INF, 0
            tl.debug_barrier()
            score, block = best_head(heads, maxima_width)
            while (count < num_children) & (score > -INF):
                first = first_column(block_starts, block_starts_len, block, logits_width)
                end = tl.maximum(first, first_column(block_starts, block_starts_len, block + 1, logits_width))
                scores = load_tile(own, first, end, DRAW_BLOCK)
                if greedy == 0:
                    ids = first + tl.arange(0, DRAW_BLOCK)
                    if vocab_ids_format != 0:
                        ids = tl.load(vocab_ids + ids, mask=ids < end, other=0)
                    scores = (scores - top) / divisor + gumbel(seed, position, stream + 1, ids)
                    block_score = tl.max(load_tile(noisy, block, block + 1, TILE_BLOCKS), 0)
                    scores = block_score + (scores - tl.max(scores, 0))
                # A temperature that is no number leaves no such column.
                column = tl.minimum(take(heads + block, scores, first, score, last_score, column), logits_width - 1)
                logprob = (tl.load(own + column).to(tl.float32) - top) / divisor - tl.log(total)
                tl.store(tokens + count, token_at(vocab_ids, vocab_ids_format, column))
                tl.store(logprobs + count, tl.where(sharpness > 0, score, logprob))
                count, last_score = count + 1, score
                score, block = best_head(heads, maxima_width)
            if sharpness > 0:
                to_chances(logprobs, count, score, divisor, sharpness)
        pad_results(tokens, logprobs, -INF, count, num_children)
