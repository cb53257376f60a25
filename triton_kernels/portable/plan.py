"""The row plan: the one place that decodes `cu_rows`, slots, drafts and parents.

`plan` is [max(R, B), 16] int32. Line i holds the columns of row i and those of request i. Whatever the arguments
hold, each entry is safe to use on its own: wrong offsets make requests share rows, whose columns may then be mixed.
"""

from typing import Any

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.lanes import LANES, any_lane, lanes, load_if, store_if
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.values import INT_MAX, clamp, load_count, load_int, load_long, row_of

GREEDY_BELOW = tl.constexpr(1e-5)

# A row's columns. Kernels skip a row whose depth is -1: a prompt row, padding, or a node that no walk can reach.
DEPTH = tl.constexpr(0)
REQUEST = tl.constexpr(1)
PARAM_ROW = tl.constexpr(2)
PARENT = tl.constexpr(3)  # A row; its own for a root.
TOKEN = tl.constexpr(4)  # The draft that leads to it; -1 for a root.
NEXT_DRAFT = tl.constexpr(5)  # The draft that it tests, in a chain; else negative.
POSITION = tl.constexpr(6)  # The length of its text.
MASK_ROW = tl.constexpr(7)  # In `bitmask`; -1 allows all and -2 nothing. See `masks.py`.
LIST_ROW = tl.constexpr(8)  # Likewise for the mask of allowed tokens, once that is built.
# A request's columns. Its sampling rows are FIRST..END-1, and padding has none.
FIRST = tl.constexpr(9)
END = tl.constexpr(10)
SLOT = tl.constexpr(11)
PARAM_SLOT = tl.constexpr(12)
LENGTH = tl.constexpr(13)
PROMPT_LENGTH = tl.constexpr(14)
PENDING = tl.constexpr(15)  # One more than the rows that name it, for a kernel to count down.
_COLUMNS = tl.constexpr(16)

_OPTIONAL = (
    *("cu_rows", "num_prompt_rows", "slots", "param_slots", "tokens", "lengths", "prompt_lengths"),
    *("drafts", "parents", "max_depths", "k"),
)


def plan_rows(call: Call, table: str | None = None, kernel: Any = None, **options: Any) -> None:
    """Build `plan`. `table` is any of the op's [P] tensors. `kernel` may be `plan_kernel` fused with later stages.

    `origin` is the token in the first column of `logits`, for the kernels that can edit a shard in place.
    """
    call.default(**dict.fromkeys(_OPTIONAL), flat_drafts=False, prompt=False, origin=0)
    tree = call["parents"] if call["drafts"] is None else call["drafts"]
    if call["k"] is None:
        call.set(k=INT_MAX.value - 1 if tree is None or call["flat_drafts"] else tree.shape[1])
    call.set(
        num_slots=INT_MAX.value if call["lengths"] is None else len(call["lengths"]),
        num_params=INT_MAX.value if table is None or call[table] is None else len(call[table]),
        max_length=INT_MAX.value if call["tokens"] is None else call["tokens"].shape[1],
    )
    call.scratch("plan", max(call["num_rows"], call["batch"], 1), _COLUMNS.value)
    call.launch(kernel or plan_kernel, max(call["batch"], 1), **options)


@triton.jit
def cell(plan, index, column):
    return row_of(plan, _COLUMNS, index) + column


@triton.jit
def planned(plan, index, column):
    return tl.load(cell(plan, index, column))


@triton.jit
def rows_of(plan, request):
    return planned(plan, request, FIRST), planned(plan, request, END)


@triton.jit
def history_of(tokens, tokens_stride, plan, request):
    """(the request's row of `tokens`, its length)."""
    return row_of(tokens, tokens_stride, planned(plan, request, SLOT)), planned(plan, request, LENGTH)


@triton.jit
def num_generated_of(plan, request):
    return planned(plan, request, LENGTH) - planned(plan, request, PROMPT_LENGTH)


def num_lines(call: Call) -> int:
    """For a table with a line for each request that has rows. See `request_of`."""
    return min(int(call["batch"]), int(call["num_rows"]))


@triton.jit
def request_of(plan, request, batch, num_rows):
    """(first sampling row, their end, the row of its parameters, its line in a table of `num_lines`)."""
    first, end = rows_of(plan, request)
    return first, end, planned(plan, request, PARAM_SLOT), tl.where(batch <= num_rows, request, first)


@triton.jit
def set_rows(plan, first, end, column, value):
    for base in range(first, end, LANES):
        rows = base + lanes()
        store_if(cell(plan, rows, column), value, rows < end)


@triton.jit
def drafts_at(plan, first, end, indices):
    """The drafts on a request's rows, counted from its second row; -1 outside them."""
    known = (indices >= 0) & (indices < end - first - 1)
    return tl.where(known, load_if(cell(plan, first + 1 + indices, TOKEN), known), -1)


@triton.jit
def slot_of(slots, slots_format, request, num_slots):
    """The request's row in a table of `num_slots` rows, for `slots` or `param_slots`; -1 if it has none."""
    slot = load_long(slots, slots_format, request, True, request)
    return tl.where((slot >= 0) & (slot < num_slots), slot, -1).to(tl.int32)


@triton.jit
def depths_of(drafts, drafts_format, parents, parents_format, nodes):
    """How many drafts lead to each node; -1 if any of them is padding or has a wrong parent."""
    depths, climbing = nodes * 0, any_lane(nodes > 0)
    while climbing:
        parent = load_int(parents, parents_format, nodes - 1, nodes > 0, nodes - 2)
        sound = (load_int(drafts, drafts_format, nodes - 1, nodes > 0) >= 0) & (parent >= -1) & (parent < nodes - 1)
        depths = tl.where(nodes > 0, tl.where(sound, depths + 1, -1), depths)
        nodes = tl.where(sound, parent + 1, 0)
        climbing = any_lane(nodes > 0)
    return depths


@unspecialized
def plan_kernel(
    plan, batch, num_rows, k, prompt, cu_rows, cu_rows_format, num_prompt_rows, num_prompt_rows_format,
    slots, slots_format, num_slots, param_slots, param_slots_format, num_params,
    lengths, lengths_format, max_length, prompt_lengths, prompt_lengths_format,
    drafts, drafts_format, drafts_stride, parents, parents_format, parents_stride, flat_drafts,
    max_depths, max_depths_format,
):  # fmt: skip
    """A program decodes one request, and writes its columns and those of its rows.

    Without `cu_rows` every request has k + 1 rows. With `prompt`, its prompt rows count as its sampling rows.
    """
    for request in range(tl.program_id(0), tl.maximum(batch, 1), tl.num_programs(0)):
        start, stop, first, end = 0, 0, 0, 0
        slot, p, length, prompt_length, max_depth = 0, 0, 0, 0, 0
        if batch > 0:
            even = tl.cast(request, tl.int64) * (k + 1)
            start = clamp(load_long(cu_rows, cu_rows_format, request, True, even), 0, num_rows).to(tl.int32)
            stop = load_long(cu_rows, cu_rows_format, request + 1, True, even + k + 1)
            stop = clamp(stop, start, num_rows).to(tl.int32)
            middle = start + clamp(load_int(num_prompt_rows, num_prompt_rows_format, request), 0, stop - start)
            first, end = tl.where(prompt != 0, start, middle), tl.where(prompt != 0, middle, stop)
            slot = slot_of(slots, slots_format, request, num_slots)
            p = slot_of(param_slots, param_slots_format, request, num_params)
            end = first + tl.where((slot < 0) | (p < 0), 0, tl.minimum(end - first, k + 1))
            if first < end:
                length = load_count(lengths, lengths_format, slot, max_length)
                prompt_length = load_count(prompt_lengths, prompt_lengths_format, slot, length)
                max_depth = load_count(max_depths, max_depths_format, request, k)
        # The first and the last request also take the rows that nobody owns, so every row is written.
        start, stop = tl.where(request == 0, 0, start), tl.where(request >= batch - 1, num_rows, stop)
        tl.store(cell(plan, request, FIRST), first)
        tl.store(cell(plan, request, END), end)
        tl.store(cell(plan, request, SLOT), tl.maximum(slot, 0))
        tl.store(cell(plan, request, PARAM_SLOT), tl.maximum(p, 0))
        tl.store(cell(plan, request, LENGTH), length)
        tl.store(cell(plan, request, PROMPT_LENGTH), prompt_length)
        tl.store(cell(plan, request, PENDING), stop - start + 1)

        line = tl.where(flat_drafts != 0, first + 1, request)
        own_drafts, own_parents = row_of(drafts, drafts_stride, line), row_of(parents, parents_stride, line)
        for base in range(start, stop, LANES):
            rows = base + lanes()
            nodes, inside, sampling = rows - first, rows < stop, (rows >= first) & (rows < end)
            # In a chain the rows after a padding draft are no padding, so only a tree is climbed.
            in_tree = sampling & (parents_format != 0)
            depths = depths_of(own_drafts, drafts_format, own_parents, parents_format, tl.where(in_tree, nodes, 0))
            depths = tl.where(in_tree, depths, tl.where(sampling, nodes, -1))
            depths = tl.where(depths > max_depth, -1, depths)
            parent = load_int(own_parents, parents_format, nodes - 1, depths > 0, nodes - 2)
            token = load_int(own_drafts, drafts_format, nodes - 1, depths > 0, -1)
            next_draft = load_int(own_drafts, drafts_format, nodes, sampling & (rows + 1 < end), -1)
            store_if(cell(plan, rows, DEPTH), depths, inside)
            store_if(cell(plan, rows, REQUEST), request, inside)
            store_if(cell(plan, rows, PARAM_ROW), tl.maximum(p, 0), inside)
            store_if(cell(plan, rows, PARENT), tl.where(depths > 0, first + parent + 1, rows), inside)
            store_if(cell(plan, rows, TOKEN), token, inside)
            store_if(cell(plan, rows, NEXT_DRAFT), next_draft, inside)
            store_if(cell(plan, rows, POSITION), length + depths, inside)
            store_if(cell(plan, rows, MASK_ROW), -1, inside)


@unspecialized
def describe_rows_kernel(rows, plan, num_rows):
    """A program copies the part of a row's plan that `edit_shard` returns."""
    for row in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        live, position, own = planned(plan, row, DEPTH) >= 0, planned(plan, row, POSITION), row_of(rows, 3, row)
        generated = position - planned(plan, planned(plan, row, REQUEST), PROMPT_LENGTH)
        tl.store(own, tl.where(live, planned(plan, row, PARAM_ROW), -1))
        tl.store(own + 1, tl.where(live, position, 0))
        tl.store(own + 2, tl.where(live, generated, 0))
