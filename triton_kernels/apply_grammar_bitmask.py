"""One launch over rows and tiles. A group of 8 tokens is read only if it is partly banned, and written if at all."""

import triton.language as tl

from torch_specops.triton_kernels.grid import own_work
from torch_specops.triton_kernels.portable.batch import locate_row
from torch_specops.triton_kernels.portable.launch import Args, unspecialized
from torch_specops.triton_kernels.portable.values import load_int, row_of
from torch_specops.triton_kernels.tiles import (
    GROUP,
    TILE,
    count_of,
    is_aligned,
    launch_over_tiles,
    load_unless,
    row_sizes,
    store_banned,
)


def apply_grammar_bitmask_(args: Args, mask_per_row: bool = True) -> None:
    """Without `mask_per_row`, all of a request's rows share the mask row at its start."""
    logits, sizes = args["logits"], row_sizes(args)
    mask_rows, mask_words = args["bitmask"].shape
    if sizes["batch"]:
        launch_over_tiles(
            apply_bitmask_kernel,
            logits,
            is_aligned(logits),
            args,
            **sizes,
            mask_rows=mask_rows,
            mask_words=mask_words,
            mask_per_row=int(mask_per_row),
        )


@unspecialized
def apply_bitmask_kernel(
    logits, logits_stride, logits_stride1, num_rows, vocab,
    cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, batch,
    bitmask, bitmask_stride, bitmask_stride1, mask_rows, mask_words, mask_starts, mask_starts_step, mask_per_row,
    splits, ALIGNED: tl.constexpr,
):  # fmt: skip
    first_row, row_step, split = own_work(splits)
    for row in range(first_row, num_rows, row_step):
        request, j = locate_row(cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, row, batch, num_rows)
        start = load_int(mask_starts, mask_starts_step, request).to(tl.int64)
        mask_row = start + j * mask_per_row
        if (j >= 0) & (start >= 0) & (mask_row < mask_rows):
            own, words = row_of(logits, logits_stride, row), row_of(bitmask, bitmask_stride, mask_row)
            for tile in range(split, count_of(vocab, TILE), splits):
                groups = tile * (TILE // GROUP) + tl.arange(0, TILE // GROUP)[:, None]
                bits = tl.arange(0, GROUP)[None, :]
                word = tl.load(row_of(words, bitmask_stride1, groups >> 2), mask=groups >> 2 < mask_words, other=0)
                allowed = (word >> ((groups & 3) * GROUP)) & 0xFF
                tokens = groups * GROUP + bits
                values = load_unless(own, logits_stride1, tokens, vocab, (allowed == 0) | (allowed == 0xFF), ALIGNED)
                banned = (allowed >> bits) & 1 == 0
                store_banned(own, logits_stride1, tokens, vocab, values, banned, allowed != 0xFF, ALIGNED)
