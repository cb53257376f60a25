"""Three launches: plan; each row's block statistics; each row's children in order, reading one block for each."""

import triton
import triton.language as tl

from torch_specops.triton_kernels.block_stats import SCAN, launch_block_stats, row_totals, scan_stats, stats_of
from torch_specops.triton_kernels.draw import Sampling, block_scores, token_scores
from torch_specops.triton_kernels.portable.children import depth_of, noise_of
from torch_specops.triton_kernels.portable.filtering import temperature_of
from torch_specops.triton_kernels.portable.lanes import pad_results
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.plan import plan_rows
from torch_specops.triton_kernels.portable.values import INF, row_of
from torch_specops.triton_kernels.ranking import best_head, take
from torch_specops.triton_kernels.tiles import BLOCK, count_of, load_blocks, load_one, logits_row, only, tokens_of


def sample_drafts(call: Call) -> None:
    call.alias(lengths="seq_lens")
    plan_rows(call, "seeds")
    launch_block_stats(call)
    call.launch(take_children_kernel, call["num_rows"], warps=8)


@triton.jit
def _take_children(tokens, logprobs, most, sampling, log_total, stats, row, vocab):
    """Returns how many it took. The block statistics are used up: they become the heads and the blocks' scores."""
    num_blocks = count_of(vocab, BLOCK)
    for base in range(0, num_blocks, SCAN):
        blocks, maxima, masses = scan_stats(stats, num_blocks, base)
        noisy = block_scores(sampling, blocks, maxima, masses)
        tl.debug_barrier()
        tl.store(stats + blocks, noisy, mask=blocks < num_blocks)
        tl.store(stats + num_blocks + blocks, noisy, mask=blocks < num_blocks)
    tl.debug_barrier()
    count, last_score, token = tl.cast(0, tl.int32), tl.cast(INF, tl.float32), tl.cast(0, tl.int32)
    while (count < most) & (last_score > -INF):
        score, block = best_head(stats, num_blocks)
        if score > -INF:
            own = tokens_of(only(block))
            scores = token_scores(sampling, own, load_blocks(row, only(block), False))
            if not sampling.greedy:
                scores = tl.load(stats + num_blocks + block) + (scores - tl.max(scores))
            token = take(stats + block, scores, own, score, last_score, token)
            tl.store(tokens + count, token)
            tl.store(logprobs + count, (load_one(row, token) - sampling.top) / sampling.temperature - log_total)
            count += 1
        last_score = score
    return count


@unspecialized
def take_children_kernel(
    children, child_logprobs, num_children, block_stats, logits, logits_stride, logits_stride1, num_rows, vocab, plan,
    depths, depths_format, temperature, temperature_format, seeds, seeds_format, with_distribution,
):  # fmt: skip
    """A program takes a row's tokens in the order of their Gumbel-max scores, or of their logits if it is greedy."""
    for index in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        tokens, logprobs = row_of(children, num_children, index), row_of(child_logprobs, num_children, index)
        depth, count = depth_of(depths, depths_format, plan, index), tl.cast(0, tl.int32)
        if depth >= 0:
            greedy, divisor = temperature_of(temperature, temperature_format, 0, plan, index)
            stats = stats_of(block_stats, vocab, index)
            top, total, status = row_totals(stats, count_of(vocab, BLOCK), divisor)
            if status == 0:
                seed, position, stream = noise_of(seeds, seeds_format, with_distribution, plan, index, depth)
                sampling = Sampling(top, divisor, greedy, seed, position, stream)
                row = logits_row(logits, logits_stride, logits_stride1, vocab, None, index)
                count = _take_children(tokens, logprobs, num_children, sampling, tl.log(total), stats, row, vocab)
        pad_results(tokens, logprobs, -INF, count, num_children)
