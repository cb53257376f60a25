"""What `sample_drafts` reads and writes. Each chip samples the children by Gumbel-max with its own `draw.py`."""

import triton
import triton.language as tl

from torch_specops.limits import MAX_DRAFTS
from torch_specops.triton_kernels.portable.fuse import fuse
from torch_specops.triton_kernels.portable.lanes import LANES, lanes, load_if, store_if
from torch_specops.triton_kernels.portable.launch import Call, cdiv, unspecialized
from torch_specops.triton_kernels.portable.noise import DRAFTER_STREAM, DRAW_BLOCK, PLAIN_STREAM
from torch_specops.triton_kernels.portable.plan import (
    DEPTH,
    LENGTH,
    PARAM_ROW,
    REQUEST,
    plan_kernel,
    plan_rows,
    planned,
)
from torch_specops.triton_kernels.portable.values import INF, load_int, load_long, load_token

MAX_CHILDREN = tl.constexpr(MAX_DRAFTS)


def plan_children(call: Call) -> None:
    """The plan and, for a compact vocabulary, `block_starts`. From here on `vocab` is the target's."""
    call.alias(lengths="seq_lens")
    compact, error = call["vocab_ids"] is not None, call["logit_error"]
    call.set(vocab=call["target_vocab"] or call["vocab"], sharpness=1 / error if error else 0.0)
    call.scratch("block_starts", compact * (cdiv(call["vocab"], DRAW_BLOCK.value) + 1))
    plan_rows(call, "seeds", plan_children_kernel)


@unspecialized
def find_blocks_kernel(block_starts, block_starts_len, vocab_ids, vocab_ids_format, vocab_ids_len):
    """A program bisects for the column at which each of some of the target's blocks begins."""
    for base in range(tl.program_id(0) * LANES, block_starts_len, tl.num_programs(0) * LANES):
        blocks = base + lanes()
        columns, step = blocks * 0, tl.cast(vocab_ids_len, tl.int32)
        while step > 0:
            stride = (step + 1) // 2
            inside = columns + stride <= vocab_ids_len
            before = load_token(vocab_ids, vocab_ids_format, columns + stride - 1, inside) < blocks * DRAW_BLOCK
            columns, step = tl.where(inside & before, columns + stride, columns), step // 2
        store_if(block_starts + blocks, columns, blocks < block_starts_len)


plan_children_kernel = fuse("plan_children_kernel", plan_kernel, find_blocks_kernel)


@triton.jit
def first_column(block_starts, block_starts_len, blocks, width):
    """Where the target's blocks begin among a row's `width` logits; `width` for those past the last."""
    plain = tl.where(block_starts_len > 0, width, tl.minimum(blocks * DRAW_BLOCK, width))
    return tl.where(blocks < block_starts_len, load_if(block_starts + blocks, blocks < block_starts_len), plain)


@triton.jit
def token_at(vocab_ids, vocab_ids_format, columns, live=True):
    return tl.where(vocab_ids_format != 0, load_token(vocab_ids, vocab_ids_format, columns, live), columns)


@triton.jit
def to_chances(logprobs, count, runner_up, temperature, sharpness):
    """Turn the children's stored scores into `logit_error`'s estimates. `runner_up` is the next best score."""
    tl.debug_barrier()
    places = tl.arange(0, MAX_CHILDREN)
    scores = tl.load(logprobs + places, mask=places < count, other=-INF)
    best = tl.max(scores, 0)
    scores = (scores - best) * temperature * sharpness
    total = tl.sum(tl.exp(scores), 0) + (count + 1) * tl.exp((runner_up - best) * temperature * sharpness)
    tl.store(logprobs + places, scores - tl.log(total), mask=places < count)


@triton.jit
def depth_of(depths, depths_format, plan, row):
    """Negative for padding of any kind."""
    return load_int(depths, depths_format, row, planned(plan, row, DEPTH) >= 0, -1)


@triton.jit
def noise_of(seeds, seeds_format, with_distribution, plan, row, depth):
    """(seed, position, stream) of the Gumbel noise that orders a node's children."""
    slot = tl.where(with_distribution != 0, depth, 0).to(tl.int64)
    seed = load_long(seeds, seeds_format, planned(plan, row, PARAM_ROW)) ^ (slot << 32)
    position = planned(plan, planned(plan, row, REQUEST), LENGTH) + depth
    return seed, position, tl.where(with_distribution != 0, DRAFTER_STREAM, PLAIN_STREAM)
