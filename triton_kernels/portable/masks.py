"""Puts each sampling row's row of a grammar's `bitmask` in the plan."""

import triton.language as tl

from torch_specops import limits
from torch_specops.triton_kernels.portable.fuse import fuse
from torch_specops.triton_kernels.portable.lanes import LANES, lanes, store_if
from torch_specops.triton_kernels.portable.launch import unspecialized
from torch_specops.triton_kernels.portable.plan import MASK_ROW, cell, plan_kernel, rows_of
from torch_specops.triton_kernels.portable.values import load_int, row_of

NO_GRAMMAR, DEAD = tl.constexpr(limits.NO_GRAMMAR), tl.constexpr(limits.DEAD)


@unspecialized
def find_masks_kernel(
    plan, batch, bitmask_len, mask_starts, mask_starts_format,
    mask_rows, mask_rows_format, mask_rows_stride, mask_rows_width,
):  # fmt: skip
    """A program takes a request's rows. One whose mask is not in `bitmask` allows nothing."""
    if (mask_starts_format | mask_rows_format) != 0:
        for request in range(tl.program_id(0), batch, tl.num_programs(0)):
            first, end = rows_of(plan, request)
            start = tl.minimum(load_int(mask_starts, mask_starts_format, request, True, -1), bitmask_len)
            own = row_of(mask_rows, mask_rows_stride, request)
            for base in range(0, end - first, LANES):
                nodes = base + lanes()
                counted = tl.where(start < 0, NO_GRAMMAR, start + nodes)
                row = load_int(own, mask_rows_format, nodes, nodes < tl.minimum(mask_rows_width, end - first), counted)
                row = tl.where((row >= NO_GRAMMAR) & (row < bitmask_len), row, DEAD)
                store_if(cell(plan, first + nodes, MASK_ROW), row, nodes < end - first)


plan_masks_kernel = fuse("plan_masks_kernel", plan_kernel, find_masks_kernel)
