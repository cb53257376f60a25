"""A request's rows, slots and drafts. Whatever the tensors hold, every index returned lies inside its table."""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.lanes import ASCEND
from torch_specops.triton_kernels.portable.values import clamp, load_count, load_int, load_long, row_of

GREEDY_BELOW = tl.constexpr(1e-5)
_SEARCH_BLOCK = tl.constexpr(512)


@triton.jit
def request_rows(cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, request, num_rows):
    """(start, first, end): the prompt rows are start..first-1 and the sampling rows first..end-1."""
    start = load_count(cu_rows, cu_rows_step, request, num_rows)
    end = tl.maximum(load_count(cu_rows, cu_rows_step, request + 1, num_rows), start)
    first = start + clamp(load_int(num_prompt_rows, num_prompt_rows_step, request), 0, end - start)
    return start, first, end


@triton.jit
def request_of_row(cu_rows, cu_rows_step, row, batch):
    """The request that owns a row, or the last one for a padding row. The batch must not be empty."""
    request = tl.cast(0, tl.int32)
    if ASCEND:
        last = batch - 1
        while request < last:
            middle = request + ((last - request + 1) >> 1)
            reached = load_long(cu_rows, cu_rows_step, middle) <= row
            request = tl.where(reached, middle, request)
            last = tl.where(reached, last, middle - 1)
    else:
        # One wide load is quicker than the dependent loads of a bisection.
        for base in range(1, batch, _SEARCH_BLOCK):
            later = base + tl.arange(0, _SEARCH_BLOCK)
            reached = (later < batch) & (load_long(cu_rows, cu_rows_step, later, later < batch) <= row)
            request += tl.sum(reached.to(tl.int32), 0)
    return request


@triton.jit
def locate_row(cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, row, batch, num_rows):
    """(request, j): the row is that request's sampling row j. For a prompt or padding row, j is -1."""
    request = request_of_row(cu_rows, cu_rows_step, row, batch)
    _, first, end = request_rows(cu_rows, cu_rows_step, num_prompt_rows, num_prompt_rows_step, request, num_rows)
    return request, tl.where((first <= row) & (row < end), row - first, -1)


@triton.jit
def slot_of(slots, slots_step, request, num_slots):
    """The request's row in a table of `num_slots` rows, for `slots` or `param_slots`; -1 if it has none."""
    slot = load_long(slots, slots_step, request, True, request)
    return tl.where((slot >= 0) & (slot < num_slots), slot, -1).to(tl.int32)


@triton.jit
def load_draft(drafts, drafts_step, drafts_stride, flat, request, first, j, num_drafts, live=True):
    """Draft j as int64, or -1 outside 0..num_drafts-1. `first` is the request's first sampling row.

    `num_drafts` must be below the request's number of sampling rows and, unless drafts are flat, at most K.
    """
    own = row_of(drafts, drafts_stride, tl.where(flat != 0, first + 1, request))
    return load_long(own, drafts_step, j, (j >= 0) & (j < num_drafts) & live, -1)
