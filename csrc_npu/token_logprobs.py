"""One pass takes a row's statistics, and then only the groups that matter are read.

The statistics are the largest logit of each of at most GROUPS groups of tiles, then each group's mass relative to it.
"""

import torch
import triton
import triton.language as tl

from torch_specops.csrc_npu.ranking import best_after
from torch_specops.csrc_npu.tiles import TILE, load_tile, nan_as_inf, status_of, sum_of
from torch_specops.triton_kernels.portable.filtering import temperature_of
from torch_specops.triton_kernels.portable.lanes import pad_results
from torch_specops.triton_kernels.portable.launch import Call, cdiv, unspecialized
from torch_specops.triton_kernels.portable.plan import plan_rows
from torch_specops.triton_kernels.portable.ranking import first_of, positions
from torch_specops.triton_kernels.portable.scored import scored_entries
from torch_specops.triton_kernels.portable.values import INF, not_a_number, row_of

GROUPS = tl.constexpr(256)


def token_logprobs(call: Call) -> None:
    entries = call["token_ids"].numel()
    plan_rows(call, "temperature")
    new_group_stats(call, call.programs_for(entries))
    call.launch(score_tokens_kernel, entries)


def new_group_stats(call: Call, count: int) -> None:
    span = cdiv(call["vocab"], TILE.value * GROUPS.value) * TILE.value
    call.set(group_span=span, row_groups=cdiv(call["vocab"], span))
    call.scratch("group_stats", count, 2 * call["row_groups"], dtype=torch.float32)


@triton.jit
def add_to_stats(stats, group_span, row_groups, base, values, divisor, top, mass):
    """Add a tile to its group. `top` and `mass` are what the call for the tile before it returned."""
    top = tl.where(base % group_span == 0, -INF, top)
    new_top = tl.maximum(top, tl.max(nan_as_inf(values), 0))
    shift = tl.where(new_top > -INF, new_top, 0.0)
    mass = tl.where(top > -INF, mass * tl.exp((top - shift) / divisor), 0.0)
    mass += sum_of(tl.exp((values - shift) / divisor))
    tl.store(stats + base // group_span, new_top)
    tl.store(stats + row_groups + base // group_span, mass)
    return new_top, mass


@triton.jit
def take_stats(stats, group_span, row_groups, row, vocab, divisor):
    top, mass = -INF, 0.0
    for base in range(0, vocab, TILE):
        top, mass = add_to_stats(stats, group_span, row_groups, base, load_tile(row, base, vocab), divisor, top, mass)


@triton.jit
def _rank(row, vocab, group_span, maxima, logit):
    groups = tl.where(maxima > logit, positions(GROUPS), INF)
    larger, group = 0.0, -1.0
    for _ in range(tl.sum(tl.where(maxima > logit, 1.0, 0.0), 0).to(tl.int32)):
        group = tl.min(tl.where(groups > group, groups, INF), 0)
        begin = group.to(tl.int32) * group_span
        for base in range(begin, tl.minimum(begin + group_span, vocab), TILE):
            larger += sum_of(tl.where(load_tile(row, base, vocab) > logit, 1.0, 0.0))
    return larger.to(tl.int32) + 1


@triton.jit
def _list_likeliest(ids, logprobs, top_n, row, vocab, group_span, bounds, top, divisor, log_mass):
    """Returns how many it listed. Each pass takes the best token left, or lowers the bound of a group that gave one."""
    listed, bound, last_score, last_token = 0, top, INF, -1
    for _ in range(2 * top_n):
        if (listed < top_n) & (bound > -INF):
            group = first_of(bounds == bound)
            end = tl.minimum((group + 1) * group_span, vocab)
            score, token = best_after(row, 0.0, group * group_span, end, last_score, last_token)
            if score == bound:
                tl.store(ids + listed, token)
                tl.store(logprobs + listed, (score - top) / divisor - log_mass)
                listed, last_score, last_token = listed + 1, score, token
            bounds = tl.where(positions(GROUPS) == group.to(tl.float32), score, bounds)
            bound = tl.max(bounds, 0)
    return listed


@triton.jit
def score_token(
    token_logprobs,
    ranks,
    top_ids,
    top_logprobs,
    top_n,
    entry,
    token,
    row,
    vocab,
    divisor,
    stats,
    group_span,
    row_groups,
):
    """Fills one entry of the four results; with padding, if the token is negative."""
    ids, logprobs = row_of(top_ids, top_n, entry), row_of(top_logprobs, top_n, entry)
    logprob, rank, listed = 0.0, -1, 0
    if token >= 0:
        groups = tl.arange(0, GROUPS)
        maxima = tl.load(stats + groups, groups < row_groups, other=-INF)
        top = tl.max(maxima, 0)
        logprob, status = not_a_number(), status_of(top)
        if status == 0:
            masses = tl.load(stats + row_groups + groups, groups < row_groups, other=0.0)
            log_mass = tl.log(tl.sum(masses * tl.exp((maxima - top) / divisor), 0))
            logit = tl.load(row + token).to(tl.float32)
            logprob, rank = (logit - top) / divisor - log_mass, _rank(row, vocab, group_span, maxima, logit)
            listed = _list_likeliest(ids, logprobs, top_n, row, vocab, group_span, maxima, top, divisor, log_mass)
    tl.store(token_logprobs + entry, logprob)
    tl.store(ranks + entry, rank)
    pad_results(ids, logprobs, -INF, listed, top_n)


@unspecialized
def score_tokens_kernel(
    token_logprobs, ranks, top_ids, top_logprobs, top_n, group_stats, group_span, row_groups,
    logits, logits_stride, vocab, plan, batch, token_ids, token_ids_format, token_ids_stride, token_ids_width,
    num_tokens, num_tokens_format, path, path_format, path_stride, temperature, temperature_format,
):  # fmt: skip
    """A program scores one entry of `token_ids` on its row."""
    stats = row_of(group_stats, 2 * row_groups, tl.program_id(0))
    for entry in range(tl.program_id(0), batch * token_ids_width, tl.num_programs(0)):
        index, token = scored_entries(
            token_ids, token_ids_format, token_ids_stride, token_ids_width, num_tokens, num_tokens_format,
            path, path_format, path_stride, plan, vocab, entry // token_ids_width, entry % token_ids_width,
        )  # fmt: skip
        row, divisor = row_of(logits, logits_stride, index), 1.0
        if token >= 0:
            _, divisor = temperature_of(temperature, temperature_format, 0, plan, index)
            take_stats(stats, group_span, row_groups, row, vocab, divisor)
        tl.debug_barrier()
        score_token(
            token_logprobs, ranks, top_ids, top_logprobs, top_n, entry, token,
            row, vocab, divisor, stats, group_span, row_groups,
        )  # fmt: skip
