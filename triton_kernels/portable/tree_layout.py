import triton.language as tl

from torch_specops.triton_kernels.portable.lanes import lane_min, lanes
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.plan import depths_of
from torch_specops.triton_kernels.portable.values import load_int, row_of

_COLUMNS = tl.constexpr(256)


def tree_layout(call: Call) -> None:
    call.set(num_rows=call["depths"].numel())
    call.launch(mask_rows_kernel, call["num_rows"])


@unspecialized
def mask_rows_kernel(
    depths, mask, mask_width, num_rows, drafts, drafts_format, drafts_stride, parents, parents_format, parents_stride
):
    """A program finds a row's depth, then climbs to the root and sets the row's mask at each node on the way."""
    for row in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        request, node = row // mask_width, row % mask_width
        own_drafts, own_parents = row_of(drafts, drafts_stride, request), row_of(parents, parents_stride, request)
        depth = lane_min(depths_of(own_drafts, drafts_format, own_parents, parents_format, node + 0 * lanes()))
        tl.store(depths + row, depth)
        # A parent lies before its child, so the climb passes the columns from right to left.
        for chunk in range((mask_width - 1) // _COLUMNS, -1, -1):
            # In fp32, which Ascend's vector unit compares.
            places, seen = tl.arange(0, _COLUMNS).to(tl.float32), tl.zeros((_COLUMNS,), tl.float32)
            base = chunk * _COLUMNS
            while node >= base:
                seen = tl.where(places == (node - base).to(tl.float32), 1.0, seen)
                node = load_int(own_parents, parents_format, node - 1, (depth > 0) & (node > 0), -2) + 1
            columns = base + tl.arange(0, _COLUMNS)
            tl.store(row_of(mask, mask_width, row) + columns, seen.to(tl.int32).to(tl.int8), mask=columns < mask_width)
