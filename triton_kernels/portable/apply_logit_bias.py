"""One program for each row, one listed token in each lane."""

import triton.language as tl

from torch_specops.triton_kernels.portable.batch import locate_row, slot_of
from torch_specops.triton_kernels.portable.lanes import LANES, NUM_WARPS, lanes, load_if, store_if
from torch_specops.triton_kernels.portable.launch import Args, launch_over_rows, unspecialized
from torch_specops.triton_kernels.portable.values import entry_of, load_count, load_int, rounded_for, row_of, to_float


def apply_logit_bias_(args: Args, max_programs: int) -> None:
    num_params, width = args["token_ids"].shape
    launch_over_rows(
        apply_logit_bias_kernel, max_programs, args, num_params=num_params, width=width, num_warps=NUM_WARPS
    )


@unspecialized
def apply_logit_bias_kernel(
    logits, logits_stride, logits_stride1, num_rows, vocab,
    cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, batch,
    token_ids, token_ids_step, token_ids_stride, bias, bias_stride, bias_stride1, width, num_ids, num_ids_step,
    param_slots, param_slots_step, num_params,
):  # fmt: skip
    for row in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        request, j = locate_row(cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, row, batch, num_rows)
        p = slot_of(param_slots, param_slots_step, request, num_params)
        if (j >= 0) & (p >= 0):
            count = load_count(num_ids, num_ids_step, p, width)
            for base in range(0, count, LANES):
                columns = base + lanes()
                token = load_int(row_of(token_ids, token_ids_stride, p), token_ids_step, columns, columns < count, -1)
                added = to_float(load_if(entry_of(bias, bias_stride, bias_stride1, p, columns), columns < count))
                known = (token >= 0) & (token < vocab)
                logit = entry_of(logits, logits_stride, logits_stride1, row, token)
                store_if(logit, rounded_for(logits, to_float(load_if(logit, known)) + added), known)
