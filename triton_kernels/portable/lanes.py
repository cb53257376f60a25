"""Gathers and scatters, written once for both chips.

A GPU works on LANES entries at a time. Ascend gathers one element at a time, and there a mask that depends on data
does not keep a load or a store away from memory. So on Ascend a "vector of lanes" is one scalar and its mask an `if`.
"""

import triton
import triton.language as tl
from triton.backends import backends

ASCEND = tl.constexpr("ascend" in backends)
LANES = tl.constexpr(1 if ASCEND else 128)
# At most one thread for each lane, whether a warp has 32 or 64 threads.
NUM_WARPS = 2


@triton.jit
def lanes():
    if ASCEND:
        index = tl.cast(0, tl.int32)
    else:
        index = tl.arange(0, LANES)
    return index


@triton.jit
def lane_min(values):
    if not ASCEND:
        values = tl.min(values, 0)
    return values


@triton.jit
def lane_sum(values):
    if not ASCEND:
        values = tl.sum(values, 0)
    return values


@triton.jit
def sum_before(values):
    """For each lane, the sum of those before it."""
    if ASCEND:
        sums = values - values
    else:
        sums = tl.cumsum(values, 0) - values
    return sums


@triton.jit
def any_lane(flags):
    return lane_min(tl.where(flags, 0, 1)) == 0


@triton.jit
def load_if(pointer, live):
    """Zero where not `live`, and there the pointer may be anything. Takes scalars or lanes."""
    if ASCEND:
        value = tl.cast(0, pointer.dtype.element_ty)
        if live:
            value = tl.load(pointer)
    else:
        pointer, live = tl.broadcast(pointer, live)
        # The interpreter turns a broadcast scalar comparison into integers, hence `!= 0`.
        value = tl.load(pointer, mask=live != 0, other=0)
    return value


@triton.jit
def store_if(pointer, value, live):
    if ASCEND:
        if live:
            tl.store(pointer, value)
    else:
        pointer, live = tl.broadcast(pointer, live)
        tl.store(pointer, value, mask=live != 0)


@triton.jit
def pad_results(ids, values, filler, count, width):
    """From column `count` on, `ids` gets -1 and `values` gets `filler`."""
    for base in range(count, width, LANES):
        columns = base + lanes()
        store_if(ids + columns, -1, columns < width)
        store_if(values + columns, filler, columns < width)


@triton.jit
def wait_for_loads():
    """Call between loading values and storing over them.

    With fewer lanes than threads, several warps hold each lane. On AMD all of them store it, so a slow one would load
    what a quick one has stored, and change it again.
    """
    if not ASCEND:
        tl.debug_barrier()
