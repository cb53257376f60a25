import triton.language as tl

from torch_specops.triton_kernels.portable.lanes import LANES, lanes, load_if, store_if
from torch_specops.triton_kernels.portable.launch import Call, cdiv, unspecialized
from torch_specops.triton_kernels.portable.plan import DEPTH, REQUEST, cell, plan_rows
from torch_specops.triton_kernels.portable.values import load_int


def grammar_invalid_drafts(call: Call) -> None:
    plan_rows(call)
    call.launch(flag_rows_kernel, cdiv(call["num_rows"], LANES.value))


@unspecialized
def flag_rows_kernel(invalid, num_rows, plan, num_acceptable, num_acceptable_format):
    """A program flags a row in each lane by its depth, so every flag is written once, padding rows included."""
    for base in range(tl.program_id(0) * LANES, num_rows, tl.num_programs(0) * LANES):
        rows = base + lanes()
        inside = rows < num_rows
        depth, request = load_if(cell(plan, rows, DEPTH), inside), load_if(cell(plan, rows, REQUEST), inside)
        limit = load_int(num_acceptable, num_acceptable_format, request, depth > 0, depth)
        store_if(invalid + rows, tl.where(depth > limit, 1, 0).to(tl.int8), inside)
