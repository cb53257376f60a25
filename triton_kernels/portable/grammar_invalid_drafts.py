"""Each row finds its own request, so every flag is written exactly once, padding rows included."""

import torch
import triton.language as tl

from torch_specops.triton_kernels.portable.batch import locate_row
from torch_specops.triton_kernels.portable.launch import Args, launch, unspecialized
from torch_specops.triton_kernels.portable.values import load_int


def grammar_invalid_drafts(args: Args, max_programs: int) -> None:
    launch(
        grammar_invalid_drafts_kernel,
        min(args["num_rows"], max_programs),
        args,
        invalid=args["invalid"].view(torch.int8),
        batch=len(args["num_acceptable"]),
        num_warps=1,
    )


@unspecialized
def grammar_invalid_drafts_kernel(
    invalid, num_rows, batch,
    cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, num_acceptable, num_acceptable_step,
):  # fmt: skip
    for row in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        flag = 0
        if batch > 0:
            request, j = locate_row(cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, row, batch, num_rows)
            flag = ((j >= 0) & (j > load_int(num_acceptable, num_acceptable_step, request))).to(tl.int32)
        tl.store(invalid + row, flag.to(tl.int8))
