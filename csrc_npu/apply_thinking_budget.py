"""The plan's launch also finds the forced tokens, and the second fills their rows."""

import triton.language as tl

from torch_specops.csrc_npu.id_lists import COUNTED
from torch_specops.csrc_npu.tiles import launch_over_tiles, own_share, store_tile
from torch_specops.triton_kernels.portable.lanes import load_if
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.plan import rows_of
from torch_specops.triton_kernels.portable.ranking import positions
from torch_specops.triton_kernels.portable.thinking import plan_thinking
from torch_specops.triton_kernels.portable.values import INF, row_of


def apply_thinking_budget_(call: Call) -> None:
    plan_thinking(call, "thinking_budget")
    launch_over_tiles(call, force_tokens_kernel, COUNTED)


@unspecialized
def force_tokens_kernel(logits, logits_stride, origin, vocab, plan, batch, splits, by_tiles, forced, forced_len):
    """A program writes its share of the rows that have a forced token: 0 there, else -inf. It reads no logit."""
    first_request, request_step, first_row, row_step, first_base, base_step = own_share(
        splits, by_tiles, origin, COUNTED
    )
    for request in range(first_request, batch, request_step):
        first, end = rows_of(plan, request)
        for row in range(first + first_row, end, row_step):
            token = load_if(forced + row, forced_len > 0)
            if (forced_len > 0) & (token >= 0):
                for base in range(first_base, vocab, base_step):
                    values = tl.where(positions(COUNTED) == (token - base).to(tl.float32), 0.0, -INF)
                    store_tile(row_of(logits, logits_stride, row) - origin, base, vocab, values)
