"""One launch lists the kept inputs, and a second moves their entries in every cache of one layout."""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.entries import copy_entries, copy_tile, for_each_tensor, tensor_at
from torch_specops.triton_kernels.portable.lanes import LANES, lane_min, lane_sum, lanes, store_if, wait_for_loads
from torch_specops.triton_kernels.portable.launch import Call, own_work, unspecialized
from torch_specops.triton_kernels.portable.values import INT_MAX, clamp, entry_of, load_int, row_of, store_int


def commit_inputs_(call: Call) -> None:
    call.set(batch=len(call["cu_inputs"]) - 1, num_inputs=len(call["cache_slots"]))
    call.set(num_slots=len(call["computed"]), path_length=1 if call["path"] is None else call["path"].shape[1])
    call.launch(list_kept_kernel, call["batch"] + 1, writes=("computed",))
    copy_entries(call, move_entries, "caches")


@triton.jit
def _share_of(
    request, live, num_inputs, num_slots, cu_inputs, cu_inputs_format, cu_rows, cu_rows_format, slots, slots_format,
):  # fmt: skip
    """(slot, first input, the input of sampling row 0, sampling rows). Padding has no inputs."""
    slot = load_int(slots, slots_format, request, live, request)
    live = live & (slot >= 0) & (slot < num_slots)
    start = clamp(load_int(cu_inputs, cu_inputs_format, request, live), 0, num_inputs)
    end = clamp(load_int(cu_inputs, cu_inputs_format, request + 1, live), start, num_inputs)
    first_row = tl.maximum(load_int(cu_rows, cu_rows_format, request, live), 0)
    rows = clamp(tl.maximum(load_int(cu_rows, cu_rows_format, request + 1, live), 0) - first_row, 0, end - start)
    return slot, start, end - rows, rows


@triton.jit
def _rows_kept(path, path_format, path_length, rows):
    """For each lane, the entries of its row of `path` before the first that is no row."""
    count = tl.minimum(rows, path_length)
    for j in range(-lane_min(-count)):
        row = load_int(path, path_format, j, j < count)
        count = tl.where((row < 0) | (row >= rows), tl.minimum(count, j), count)
    return count


@unspecialized
def list_kept_kernel(
    kept, last, cu_kept, computed, computed_format, batch, num_inputs, num_slots,
    cu_inputs, cu_inputs_format, cu_rows, cu_rows_format, slots, slots_format,
    path, path_format, path_stride, path_length,
):  # fmt: skip
    """A program adds up what the requests before one keep, lists that one's inputs, and advances its `computed`.

    The request after the last owns the padding.
    """
    summed, place = 0, 0
    for request in range(tl.program_id(0), batch + 1, tl.num_programs(0)):
        for base in range(summed, request, LANES):
            others = base + lanes()
            _, starts, roots, counts = _share_of(
                others, others < request, num_inputs, num_slots,
                cu_inputs, cu_inputs_format, cu_rows, cu_rows_format, slots, slots_format,
            )  # fmt: skip
            counts = roots - starts + _rows_kept(row_of(path, path_stride, others), path_format, path_length, counts)
            place = tl.minimum(place + lane_sum(counts.to(tl.int64)), num_inputs).to(tl.int32)
        summed, real, own_path = request, request < batch, row_of(path, path_stride, request)
        slot, start, root, rows = _share_of(
            request, real, num_inputs, num_slots,
            cu_inputs, cu_inputs_format, cu_rows, cu_rows_format, slots, slots_format,
        )  # fmt: skip
        accepted = lane_min(_rows_kept(own_path, path_format, path_length, rows + 0 * lanes()))
        count = root - start + accepted
        listed = tl.minimum(tl.where(real, count, num_inputs), num_inputs - place)
        for base in range(0, listed, LANES):
            i = base + lanes()
            j = start + i - root
            source = root + load_int(own_path, path_format, j, (j >= 0) & (i < count), j)
            store_if(kept + place + i, tl.where(real, source, -1), i < listed)
            store_if(last + request + 0 * i, source, i == count - 1)
        tl.store(cu_kept + request, place)
        store_if(last + request, -1, real & ((count == 0) | (listed < count)))
        done = load_int(computed, computed_format, slot, count > 0)
        wait_for_loads()
        store_int(computed, computed_format, slot, tl.minimum(done, -count + INT_MAX) + count, count > 0)


@unspecialized
def move_entries_kernel(
    targets, num_pairs, tiles, unit, rows, places, row_step, place_step, run_bytes, runs, run_step, splits,
    batch, num_inputs, path_length, kept, cu_kept, cache_slots, cache_slots_format, cu_inputs, cu_inputs_format,
):  # fmt: skip
    """A program follows one request's path, and moves every `splits`-th tile of the caches' entries.

    The path rises, so in its order no entry is overwritten before it has moved.
    """
    first_request, request_step, split = own_work(splits)
    for request in range(first_request, batch, request_step):
        place, start = tl.load(cu_kept + request), clamp(load_int(cu_inputs, cu_inputs_format, request), 0, num_inputs)
        count = tl.minimum(tl.load(cu_kept + request + 1) - place, num_inputs - start)
        for i in range(tl.maximum(count - path_length, 0), count):
            here = load_int(cache_slots, cache_slots_format, tl.load(kept + place + i))
            there = load_int(cache_slots, cache_slots_format, start + i)
            if (here != there) & (tl.minimum(here, there) >= 0) & (tl.maximum(here, there) // places < rows):
                for piece in range(split, num_pairs * tiles, splits):
                    cache = tensor_at(targets, piece // tiles)
                    target = entry_of(cache, row_step, place_step, there // places, there % places)
                    source = entry_of(cache, row_step, place_step, here // places, here % places)
                    copy_tile(target, source, piece % tiles, unit, run_bytes, runs, run_step, run_step)


move_entries = for_each_tensor("move_entries", move_entries_kernel)
