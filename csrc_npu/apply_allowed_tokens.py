"""Each core takes one tile of one request at a time, marks the listed tokens once and applies that to every row."""

import triton.language as tl
from torch_specops.triton_kernels.portable.batch import request_rows, slot_of

from torch_specops.csrc_npu.id_lists import WORDS, load_ids, tally
from torch_specops.csrc_npu.tiles import TILE, ban_unless, launch_over_tiles
from torch_specops.triton_kernels.portable.launch import Args, unspecialized
from torch_specops.triton_kernels.portable.values import load_count, row_of


def apply_allowed_tokens_(args: Args, cores: int) -> None:
    num_params, width = args["token_ids"].shape
    launch_over_tiles(apply_allowed_tokens_kernel, cores, args, num_params=num_params, width=width)


@unspecialized
def apply_allowed_tokens_kernel(
    logits, logits_stride, num_rows, vocab, cu_rows, cu_rows_format, num_prompt_rows, num_prompt_rows_format, batch, tiles,
    token_ids, token_ids_format, token_ids_stride, width, num_ids, num_ids_format,
    param_slots, param_slots_format, num_params,
):  # fmt: skip
    for item in range(tl.program_id(0), batch * tiles, tl.num_programs(0)):
        request, base = item // tiles, item % tiles * TILE
        _, first, end = request_rows(
            cu_rows, cu_rows_format, num_prompt_rows, num_prompt_rows_format, request, num_rows
        )
        p = slot_of(param_slots, param_slots_format, request, num_params)
        if (first < end) & (p >= 0):
            ids, count = row_of(token_ids, token_ids_stride, p), load_count(num_ids, num_ids_format, p, width)
            block, largest = 0, -1.0
            while (block < count) & (largest < 0):
                largest = tl.max(load_ids(ids, token_ids_format, block, count), 0)
                block += WORDS // token_ids_format
            if largest >= 0:
                listed = tally(tl.zeros((TILE,), tl.float32), base, ids, token_ids_format, 0, count)
                for row in range(first, end):
                    ban_unless(row_of(logits, logits_stride, row), base, vocab, listed > 0)
