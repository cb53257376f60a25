"""The plan's launch also finds the forced tokens, and the second fills their rows."""

import triton.language as tl

from torch_specops.triton_kernels.portable.launch import Call, own_work, unspecialized
from torch_specops.triton_kernels.portable.plan import DEPTH, planned
from torch_specops.triton_kernels.portable.thinking import plan_thinking
from torch_specops.triton_kernels.portable.values import INF, rounded_for
from torch_specops.triton_kernels.tiles import (
    TILE,
    access,
    blocks_of,
    count_of,
    launch_over_tiles,
    logits_row,
    tokens_of,
)


def apply_thinking_budget_(call: Call) -> None:
    plan_thinking(call, "thinking_budget")
    launch_over_tiles(call, force_tokens_kernel)


@unspecialized
def force_tokens_kernel(
    logits, logits_stride, logits_stride1, num_rows, vocab, plan, forced, splits, ALIGNED: tl.constexpr
):
    """A program writes some tiles of a row that has a forced token: 0 there, else -inf. It reads no logit."""
    first_row, row_step, split = own_work(splits)
    for index in range(first_row, num_rows, row_step):
        token = tl.load(forced + index, mask=planned(plan, index, DEPTH) >= 0, other=-1)
        row = logits_row(logits, logits_stride, logits_stride1, vocab, None, index)
        if token >= 0:
            for tile in range(split, count_of(vocab, TILE), splits):
                tokens = tokens_of(blocks_of(tile))
                pointers, inside = access(row, tokens, ALIGNED)
                tl.store(pointers, rounded_for(logits, tl.where(tokens == token, 0.0, -INF)), mask=inside)
