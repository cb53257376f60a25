import triton.language as tl

from torch_specops.triton_kernels.edits import GROUP, allowed_bits
from torch_specops.triton_kernels.portable.launch import Call, own_work, unspecialized
from torch_specops.triton_kernels.portable.masks import DEAD, NO_GRAMMAR, plan_masks_kernel
from torch_specops.triton_kernels.portable.plan import MASK_ROW, plan_rows, planned
from torch_specops.triton_kernels.portable.values import row_of
from torch_specops.triton_kernels.tiles import TILE, count_of, launch_over_tiles, load_unless, logits_row, store_banned


def apply_grammar_bitmask_(call: Call) -> None:
    plan_rows(call, kernel=plan_masks_kernel)
    launch_over_tiles(call, apply_bitmask_kernel)


@unspecialized
def apply_bitmask_kernel(
    logits, logits_stride, logits_stride1, num_rows, vocab, plan,
    bitmask, bitmask_stride, bitmask_stride1, bitmask_width, splits, ALIGNED: tl.constexpr,
):  # fmt: skip
    """A program masks some tiles of a row. It reads a group of 8 tokens only if that is partly banned."""
    first_row, row_step, split = own_work(splits)
    for index in range(first_row, num_rows, row_step):
        mask_row = planned(plan, index, MASK_ROW)
        row = logits_row(logits, logits_stride, logits_stride1, vocab, None, index)
        if mask_row != NO_GRAMMAR:
            num_words = tl.where(mask_row == DEAD, 0, bitmask_width)
            words, bits = row_of(bitmask, bitmask_stride, mask_row), tl.arange(0, GROUP)[None, :]
            for tile in range(split, count_of(vocab, TILE), splits):
                groups = tl.arange(0, TILE // GROUP)[:, None] + tile * (TILE // GROUP)
                allowed = allowed_bits(words, bitmask_stride1, num_words, groups)
                tokens = groups * GROUP + bits
                values = load_unless(row, tokens, (allowed == 0) | (allowed == 0xFF), ALIGNED)
                store_banned(row, tokens, values, (allowed >> bits) & 1 == 0, allowed != 0xFF, ALIGNED)
