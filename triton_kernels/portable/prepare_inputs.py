"""One launch counts what each request wants, and a second lays the inputs out."""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.lanes import LANES, lane_min, lane_sum, lanes, store_if, sum_before
from torch_specops.triton_kernels.portable.launch import Call, cdiv, own_work, unspecialized
from torch_specops.triton_kernels.portable.plan import depths_of, slot_of
from torch_specops.triton_kernels.portable.values import INT_MAX, clamp, load_count, load_int, row_of

# The columns of `wants`, which has a line for each request and an empty one for the padding after them.
_COUNT = tl.constexpr(0)  # Its inputs, if the pass has room.
_FIRST = tl.constexpr(1)  # The cache index of the first.
_LENGTH = tl.constexpr(2)
_SLOT = tl.constexpr(3)
_COLUMNS = tl.constexpr(4)


def prepare_inputs(call: Call) -> None:
    batch, k = call["drafts"].shape
    call.set(batch=batch, k=k)
    call.scratch("wants", batch + 1, _COLUMNS.value)
    call.launch(count_inputs_kernel, batch + 1)
    call.launch(lay_out_inputs_kernel, batch + 1, call.splits_for(batch + 1, cdiv(call["num_inputs"], 1024)))


@unspecialized
def count_inputs_kernel(
    wants, batch, k, block_size, num_inputs, first_draft, tokens_len, tokens_width,
    lengths, lengths_format, computed, computed_format, ended, ended_format, slots, slots_format,
    max_inputs, max_inputs_format, drafts, drafts_format, drafts_stride,
    block_table, block_table_format, block_table_stride, block_table_width,
):  # fmt: skip
    """A program finds one request's last draft and first missing block, and from them how many inputs it wants."""
    for request in range(tl.program_id(0), batch + 1, tl.num_programs(0)):
        slot, count, first, length = -1, 0, 0, 0
        if request < batch:
            slot = slot_of(slots, slots_format, request, tokens_len)
        has_ended = load_int(ended, ended_format, slot, slot >= 0)
        if (slot >= 0) & (has_ended == 0):
            length = load_count(lengths, lengths_format, slot, tokens_width)
            first = load_count(computed, computed_format, slot, length)
            first = tl.where(first < length, first, length + tl.minimum(first_draft, -length + INT_MAX))
            num_drafts = 0
            for base in range(0, k, LANES):
                j = base + lanes()
                draft = load_int(row_of(drafts, drafts_stride, request), drafts_format, j, j < k, -1)
                num_drafts = tl.maximum(num_drafts, -lane_min(tl.where(draft >= 0, -1 - j, 0)))
            end = length + tl.minimum(num_drafts, -length + INT_MAX)
            num_blocks = tl.minimum(tl.where(end > 0, (end - 1) // block_size + 1, 0), block_table_width)
            for base in range(0, num_blocks, LANES):
                i = base + lanes()
                blocks = load_int(row_of(block_table, block_table_stride, slot), block_table_format, i, i < num_blocks)
                num_blocks = tl.minimum(num_blocks, lane_min(tl.where(blocks < 0, i, INT_MAX)))
            end = tl.minimum(tl.cast(num_blocks, tl.int64) * block_size, end).to(tl.int32)
            count = clamp(end - first, 0, load_count(max_inputs, max_inputs_format, request, num_inputs))
        line = row_of(wants, _COLUMNS, request)
        tl.store(line + _COUNT, count)
        tl.store(line + _FIRST, first)
        tl.store(line + _LENGTH, length)
        tl.store(line + _SLOT, tl.maximum(slot, 0))


@triton.jit
def _num_rows(count, first, length):
    """The inputs from the history's last token on, if that is among them."""
    return tl.where(first < length, tl.maximum(count - (length - 1 - first), 0), 0)


@triton.jit
def _taken_by(wants, begin, end, inputs, rows, num_inputs):
    """Add to `inputs` and `rows` those that the requests `begin..end-1` get."""
    for base in range(begin, end, LANES):
        request = tl.minimum(base + lanes(), end - 1)
        line = row_of(wants, _COLUMNS, request)
        count = tl.where(base + lanes() < end, tl.load(line + _COUNT), 0).to(tl.int64)
        count = clamp(num_inputs - inputs - sum_before(count), 0, count).to(tl.int32)
        inputs += lane_sum(count)
        rows += lane_sum(_num_rows(count, tl.load(line + _FIRST), tl.load(line + _LENGTH)))
    return inputs, rows


@unspecialized
def lay_out_inputs_kernel(
    input_ids, positions, cache_slots, cu_inputs, logit_rows, cu_rows, requests, nodes, previous,
    wants, batch, k, block_size, num_inputs, shift, splits, tokens, tokens_format, tokens_stride, tokens_width,
    drafts, drafts_format, drafts_stride, parents, parents_format, parents_stride,
    block_table, block_table_format, block_table_stride,
):  # fmt: skip
    """A program adds up what the requests before one got, and writes every `splits`-th stretch of that one's inputs.

    The request after the last owns the padding.
    """
    first_request, request_step, split = own_work(splits)
    summed, start, first_row = 0, 0, 0
    for request in range(first_request, batch + 1, request_step):
        start, first_row = _taken_by(wants, summed, request, start, first_row, num_inputs)
        summed, line, real = request, row_of(wants, _COLUMNS, request), request < batch
        first, length, slot = tl.load(line + _FIRST), tl.load(line + _LENGTH), tl.load(line + _SLOT)
        count = tl.minimum(tl.where(real, tl.load(line + _COUNT), num_inputs), num_inputs - start)
        store_if(cu_inputs + request, start, split == 0)
        store_if(cu_rows + request, first_row, split == 0)
        own_drafts, own_parents = row_of(drafts, drafts_stride, request), row_of(parents, parents_stride, request)
        for base in range(split * LANES, count, splits * LANES):
            i = base + lanes()
            inside, index = i < count, first + i
            live, node = inside & real, index - length + 1
            drafted, past = live & (node > 0), live & (node <= 0)
            depth = depths_of(own_drafts, drafts_format, own_parents, parents_format, tl.where(drafted, node, 0))
            readable = past & (index < tokens_width - shift)
            token = load_int(row_of(tokens, tokens_stride, slot), tokens_format, index + shift, readable)
            token += load_int(own_drafts, drafts_format, node - 1, depth > 0)
            follows = length + load_int(own_parents, parents_format, node - 1, depth > 0, node - 2)
            block = load_int(
                row_of(block_table, block_table_stride, slot), block_table_format, index // block_size, live
            )
            known = past | (depth > 0)
            store_if(input_ids + start + i, token, inside)
            store_if(positions + start + i, tl.where(past, index, tl.where(known, length - 1 + depth, 0)), inside)
            store_if(cache_slots + start + i, tl.where(live, block * block_size + index % block_size, -1), inside)
            store_if(requests + start + i, tl.where(live, request, -1), inside)
            store_if(nodes + start + i, tl.where(live, tl.maximum(node, -1), -1), inside)
            store_if(previous + start + i, tl.where(known & (follows >= first), start + follows - first, -1), inside)
            store_if(logit_rows + first_row + node, start + i, live & (node >= 0) & (first < length))
        if request == batch:
            for base in range(first_row + split * LANES, batch * (k + 1), splits * LANES):
                store_if(logit_rows + base + lanes(), 0, base + lanes() < batch * (k + 1))
