"""Two launches: the plan, which has the depths, and the attention mask."""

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
    """A program copies a row's depth, then climbs to the root and sets the row's mask at each node on the way."""
    for row in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        root, node = row - row % mask_width, row
        tl.store(depths + row, planned(plan, row, DEPTH))
        # A parent lies before its child, so the climb passes the columns from right to left.
        for chunk in range((mask_width - 1) // _COLUMNS, -1, -1):
            # In fp32, which Ascend's vector unit compares.
            places, seen = tl.arange(0, _COLUMNS).to(tl.float32), tl.zeros((_COLUMNS,), tl.float32)
            base = chunk * _COLUMNS
            while node >= root + base:
                seen = tl.where(places == (node - root - base).to(tl.float32), 1.0, seen)
                parent = planned(plan, node, PARENT)
                node = tl.where(parent < node, parent, -1)
            columns = base + tl.arange(0, _COLUMNS)
            tl.store(row_of(mask, mask_width, row) + columns, seen.to(tl.int32).to(tl.int8), mask=columns < mask_width)
