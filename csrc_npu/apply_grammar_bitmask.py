"""Each core takes rows in turn and expands their mask words tile by tile."""

import triton.language as tl
from torch_specops.triton_kernels.portable.batch import locate_row

from torch_specops.csrc_npu.tiles import TILE, ban_unless
from torch_specops.triton_kernels.portable.launch import Args, launch_over_rows, unspecialized
from torch_specops.triton_kernels.portable.values import load_int, row_of


def apply_grammar_bitmask_(args: Args, cores: int) -> None:
    mask_rows, mask_words = args["bitmask"].shape
    launch_over_rows(apply_grammar_bitmask_kernel, cores, args, mask_rows=mask_rows, mask_words=mask_words)


@unspecialized
def apply_grammar_bitmask_kernel(
    logits, logits_stride, num_rows, vocab, cu_rows, cu_rows_format, num_prompt_rows, num_prompt_rows_format, batch,
    bitmask, bitmask_stride, mask_rows, mask_words, mask_starts, mask_starts_format,
):  # fmt: skip
    # A shift by a vector runs lane by lane, so it is done once, here.
    bits = tl.full((32,), 1, tl.int32) << tl.arange(0, 32)
    for row in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        request, j = locate_row(cu_rows, cu_rows_format, num_prompt_rows, num_prompt_rows_format, row, batch, num_rows)
        start = load_int(mask_starts, mask_starts_format, request)
        if (j >= 0) & (start >= 0) & (j < mask_rows - start):
            for base in range(0, vocab, TILE):
                columns = base // 32 + tl.arange(0, TILE // 32)
                words = tl.load(row_of(bitmask, bitmask_stride, start + j) + columns, columns < mask_words, other=0)
                allowed = tl.reshape(words[:, None] & bits[None, :], (TILE,)).to(tl.float32) != 0
                ban_unless(row_of(logits, logits_stride, row), base, vocab, allowed)
