import triton.language as tl

from torch_specops.triton_kernels.portable.entries import copy_entries, copy_tile, for_each_tensor, tensor_at
from torch_specops.triton_kernels.portable.launch import Call, own_work, unspecialized
from torch_specops.triton_kernels.portable.plan import slot_of
from torch_specops.triton_kernels.portable.values import INT_MAX, clamp, entry_of, load_int, row_of


def commit_states_(call: Call) -> None:
    call.set(batch=len(call["cu_kept"]) - 1, interval=call["interval"] or 1)
    call.set(num_slots=INT_MAX.value if call["computed"] is None else len(call["computed"]))
    copy_entries(call, push_states, "state_caches", "values")


@unspecialized
def push_states_kernel(
    targets, sources, num_pairs, tiles, unit, rows, places, source_rows, row_step, place_step, source_step,
    run_bytes, runs, run_step, source_run_step, splits, batch, kept, kept_format, kept_len, cu_kept, cu_kept_format,
    slots, slots_format, num_slots, computed, computed_format,
    checkpoints, checkpoints_format, checkpoints_stride, checkpoints_width, interval,
):  # fmt: skip
    """A program fills one request's windows for every `splits`-th tile of the states' entries.

    The checkpoints come first, since they read the old window, and then the request's own row.
    """
    first_request, request_step, split = own_work(splits)
    for request in range(first_request, batch, request_step):
        slot = slot_of(slots, slots_format, request, tl.minimum(num_slots, rows))
        start = clamp(load_int(cu_kept, cu_kept_format, request), 0, kept_len)
        count = clamp(load_int(cu_kept, cu_kept_format, request + 1), start, kept_len) - start
        if (slot >= 0) & (count > 0):
            before = tl.maximum(load_int(computed, computed_format, slot), count) - count
            end = tl.minimum((before + count) // interval, checkpoints_width)
            saved_rows = row_of(checkpoints, checkpoints_stride, slot)
            for piece in range(split, num_pairs * tiles, splits):
                state, values = tensor_at(targets, piece // tiles), tensor_at(sources, piece // tiles)
                for column in range(tl.minimum(before // interval, end), end + 1):
                    row = load_int(saved_rows, checkpoints_format, column, column < end, slot)
                    seen = tl.where(column < end, (column + 1) * interval - before, count)
                    if (row >= 0) & (row < rows):
                        for place in range(places):
                            target, pushed = entry_of(state, row_step, place_step, row, place), seen + place - places
                            index = load_int(kept, kept_format, start + pushed, pushed >= 0, -1)
                            if pushed < 0:
                                old = entry_of(state, row_step, place_step, slot, seen + place)
                                copy_tile(target, old, piece % tiles, unit, run_bytes, runs, run_step, run_step)
                            if (index >= 0) & (index < source_rows):
                                new = row_of(values, source_step, index)
                                copy_tile(target, new, piece % tiles, unit, run_bytes, runs, run_step, source_run_step)


push_states = for_each_tensor("push_states", push_states_kernel)
