"""Finds the token that a thinking budget forces on each row."""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.fuse import fuse
from torch_specops.triton_kernels.portable.lanes import LANES, any_lane, lane_min, lanes, store_if
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.plan import (
    DEPTH,
    PARAM_SLOT,
    PARENT,
    SLOT,
    history_of,
    plan_kernel,
    plan_rows,
    planned,
    rows_of,
)
from torch_specops.triton_kernels.portable.text import NEVER, end_in_history, ends_the_text
from torch_specops.triton_kernels.portable.values import load_count, load_int, row_of


def new_forced(call: Call) -> None:
    """Each sampling row's forced token, or -1. Empty without a budget."""
    call.scratch("forced", 0 if call["thinking_budget"] is None else call["num_rows"])


def plan_thinking(call: Call, table: str) -> None:
    """`plan_rows`, and `forced` in the same launch."""
    new_forced(call)
    plan_rows(call, table, plan_thinking_kernel, warps=4)


@triton.jit
def _size_of(marker, marker_format, width):
    size = width
    for base in range(0, width, LANES):
        columns = base + lanes()
        padding = load_int(marker, marker_format, columns, columns < width) < 0
        size = tl.minimum(size, lane_min(tl.where(padding, columns, width)))
    return size


@triton.jit
def _end_on_path(marker, marker_format, size, since, in_history, history, history_format, length, plan, rows, depths):
    """`end_in_history` for the whole text of each row, given its result."""
    end, climbing = in_history + tl.zeros_like(rows), (depths > 0) & (in_history == NEVER)
    unfinished = any_lane(climbing)
    while unfinished:
        fits = climbing & (length + depths - size >= since)
        found = ends_the_text(
            fits, marker, marker_format, 0, size + tl.zeros_like(rows), history, history_format, length, plan, rows,
            depths,
        )  # fmt: skip
        end = tl.where(found, length + depths, end)
        rows, depths, climbing = planned(plan, rows, PARENT), depths - 1, fits & (depths > 1)
        unfinished = any_lane(climbing)
    return end


@triton.jit
def _next_of(ending, ending_format, size, least, most, history, history_format, length, plan, rows, depths):
    """The token after the ending's longest beginning, of `least` to `most` tokens, that ends each text; or -1."""
    done, token = tl.minimum(size - 1, most), tl.zeros_like(rows) - 1
    unfinished = any_lane(done >= least)
    while unfinished:
        found = ends_the_text(
            done >= least, ending, ending_format, 0, done, history, history_format, length, plan, rows, depths
        )
        token, done = load_int(ending, ending_format, done, found, token), tl.where(found, -1, done - 1)
        unfinished = any_lane(done >= least)
    return token


@unspecialized
def find_forced_kernel(
    forced, forced_len, plan, batch, tokens, tokens_format, tokens_stride,
    thinking_budget, thinking_budget_format, turn_starts, turn_starts_format,
    start_marker, start_marker_format, start_marker_stride, start_marker_width,
    end_marker, end_marker_format, end_marker_stride, end_marker_width,
    forced_ending, forced_ending_format, forced_ending_stride, forced_ending_width,
):  # fmt: skip
    """A program searches one request's history for the markers, and then its drafts, with a row in each lane."""
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        first, end = rows_of(plan, request)
        if (forced_len > 0) & (first < end):
            slot, p = planned(plan, request, SLOT), planned(plan, request, PARAM_SLOT)
            history, length = history_of(tokens, tokens_stride, plan, request)
            budget = load_int(thinking_budget, thinking_budget_format, p)
            turn = load_count(turn_starts, turn_starts_format, slot, length)
            # Until some row may be past the budget, nothing is searched.
            due = (budget >= 0) & (length - turn > budget - (end - first))
            opening, closing = row_of(start_marker, start_marker_stride, p), row_of(end_marker, end_marker_stride, p)
            ending = row_of(forced_ending, forced_ending_stride, p)
            start_size = _size_of(opening, start_marker_format, tl.where(due, start_marker_width, 0))
            end_size = _size_of(closing, end_marker_format, tl.where(due, end_marker_width, 0))
            ending_size = _size_of(ending, forced_ending_format, tl.where(due, forced_ending_width, 0))
            turn = tl.where(due, turn, NEVER)
            opened = end_in_history(opening, start_marker_format, start_size, turn, history, tokens_format, length)
            closed = end_in_history(closing, end_marker_format, end_size, opened, history, tokens_format, length)

            for base in range(first, end, LANES):
                rows = tl.minimum(base + lanes(), end - 1)
                depths = planned(plan, rows, DEPTH)
                started = _end_on_path(
                    opening, start_marker_format, start_size, turn, opened, history, tokens_format, length, plan, rows,
                    depths,
                )  # fmt: skip
                ended = _end_on_path(
                    closing, end_marker_format, end_size, started, closed, history, tokens_format, length, plan, rows,
                    depths,
                )  # fmt: skip
                thoughts = length + depths - started
                spent = (depths >= 0) & (started < NEVER) & (thoughts >= budget) & (ended - started > budget)
                # What the text holds of the ending must lie within the thoughts, and include any end marker.
                least = tl.where(ended == NEVER, 0, tl.maximum(length + depths - ended, 0) + end_size)
                most = tl.where(spent, thoughts, -1)
                if ending_size > 0:
                    token = _next_of(
                        ending, forced_ending_format, ending_size, least, most, history, tokens_format, length, plan,
                        rows, depths,
                    )  # fmt: skip
                else:
                    token = _next_of(
                        closing, end_marker_format, end_size, least, most, history, tokens_format, length, plan, rows,
                        depths,
                    )  # fmt: skip
                store_if(forced + rows, token, base + lanes() < end)


plan_thinking_kernel = fuse("plan_thinking_kernel", plan_kernel, find_forced_kernel)
