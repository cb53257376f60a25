import triton.language as tl

from torch_specops.csrc_npu.tiles import TILE, ban_unless, launch_over_tiles, own_share
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.masks import DEAD, NO_GRAMMAR, plan_masks_kernel
from torch_specops.triton_kernels.portable.plan import MASK_ROW, plan_rows, planned, rows_of
from torch_specops.triton_kernels.portable.values import row_of


def apply_grammar_bitmask_(call: Call) -> None:
    plan_rows(call, kernel=plan_masks_kernel)
    launch_over_tiles(call, apply_bitmask_kernel)


@unspecialized
def apply_bitmask_kernel(
    logits, logits_stride, origin, vocab, plan, batch, splits, by_tiles, bitmask, bitmask_stride, bitmask_width
):
    """A program expands the mask words of its share of a request's rows, and bans tile by tile."""
    # A shift by a vector runs lane by lane, so it is done once, here.
    bits = tl.full((32,), 1, tl.int32) << tl.arange(0, 32)
    first_request, request_step, first_row, row_step, first_base, base_step = own_share(splits, by_tiles, origin)
    for request in range(first_request, batch, request_step):
        first, end = rows_of(plan, request)
        for row in range(first + first_row, end, row_step):
            mask_row = planned(plan, row, MASK_ROW)
            mask = row_of(bitmask, bitmask_stride, tl.maximum(mask_row, 0))
            if mask_row != NO_GRAMMAR:
                num_words = tl.where(mask_row == DEAD, 0, bitmask_width)
                for base in range(first_base, vocab, base_step):
                    columns = base // 32 + tl.arange(0, TILE // 32)
                    words = tl.load(mask + columns, columns < num_words, other=0)
                    allowed = tl.reshape(words[:, None] & bits[None, :], (TILE,)).to(tl.float32) != 0
                    ban_unless(row_of(logits, logits_stride, row) - origin, base, vocab, allowed)
