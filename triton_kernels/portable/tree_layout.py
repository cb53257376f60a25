"""The plan has the depths. One program for each row climbs to the root and marks what it passes."""

import triton.language as tl

from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.plan import DEPTH, PARENT, plan_rows, planned
from torch_specops.triton_kernels.portable.values import row_of

_COLUMNS = tl.constexpr(256)


def tree_layout(call: Call) -> None:
    call.set(batch=len(call["depths"]), num_rows=call["depths"].numel())
    plan_rows(call)
    call.launch(mask_rows_kernel, call["num_rows"])


@unspecialized
def mask_rows_kernel(depths, mask, mask_width, num_rows, plan):
    for row in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        depth, root = planned(plan, row, DEPTH), row - row % mask_width
        tl.store(depths + row, depth)
        for base in range(0, mask_width, _COLUMNS):
            # In fp32, which Ascend's vector unit compares.
            places, seen, node = tl.arange(0, _COLUMNS).to(tl.float32), tl.zeros((_COLUMNS,), tl.float32), row
            for _ in range(tl.maximum(depth, 0) + 1):
                seen = tl.where(places == (node - root - base).to(tl.float32), 1.0, seen)
                node = planned(plan, node, PARENT)
            columns = base + tl.arange(0, _COLUMNS)
            tl.store(row_of(mask, mask_width, row) + columns, seen.to(tl.int8), mask=columns < mask_width)
