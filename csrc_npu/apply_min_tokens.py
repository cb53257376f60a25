"""Each core takes rows in turn. The search for a token that is still allowed usually ends in the first tile."""

import triton
import triton.language as tl
from torch_specops.triton_kernels.portable.batch import locate_row, slot_of

from torch_specops.csrc_npu.id_lists import tally
from torch_specops.csrc_npu.tiles import TILE, any_of, load_tile
from torch_specops.triton_kernels.portable.launch import Args, launch_over_rows, unspecialized
from torch_specops.triton_kernels.portable.stop import tokens_until
from torch_specops.triton_kernels.portable.values import (
    INF,
    highest_masked,
    load_count,
    load_int,
    load_long,
    rounded_for,
    row_of,
)


def apply_min_tokens_(args: Args, cores: int) -> None:
    num_params, width = args["stop_ids"].shape
    launch_over_rows(apply_min_tokens_kernel, cores, args, num_params=num_params, width=width)


@triton.jit
def _allows_another(row, vocab, ids, ids_format, count):
    base, found = 0, False
    while (base < vocab) & (found == 0):
        stops = tally(tl.zeros((TILE,), tl.float32), base, ids, ids_format, 0, count)
        found = any_of(tl.where(load_tile(row, base, vocab) <= highest_masked(row), 1.0, stops) == 0)
        base += TILE
    return found


@unspecialized
def apply_min_tokens_kernel(
    logits, logits_stride, num_rows, vocab, cu_rows, cu_rows_format, num_prompt_rows, num_prompt_rows_format, batch,
    num_generated, num_generated_format, min_tokens, min_tokens_format,
    stop_ids, stop_ids_format, stop_ids_stride, width, num_stop_ids, num_stop_ids_format,
    param_slots, param_slots_format, num_params,
):  # fmt: skip
    for row in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        request, j = locate_row(cu_rows, cu_rows_format, num_prompt_rows, num_prompt_rows_format, row, batch, num_rows)
        p = slot_of(param_slots, param_slots_format, request, num_params)
        if (j >= 0) & (p >= 0):
            to_min = tokens_until(min_tokens, min_tokens_format, p, load_long(num_generated, num_generated_format, p))
            if j < to_min:
                own, ids = row_of(logits, logits_stride, row), row_of(stop_ids, stop_ids_stride, p)
                count = load_count(num_stop_ids, num_stop_ids_format, p, width)
                can_go_on = _allows_another(own, vocab, ids, stop_ids_format, count)
                for column in range(tl.where(can_go_on, count, 0)):
                    token = load_int(ids, stop_ids_format, column)
                    if (token >= 0) & (token < vocab):
                        tl.store(own + token, rounded_for(own, tl.cast(-INF, tl.float32)))
