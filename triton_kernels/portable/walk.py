"""The last stage of verification: follow the rows' results from a request's root, whether it is a chain or a tree."""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.lanes import LANES, lane_min, lanes, load_if, pad_results
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.plan import DEPTH, PARENT, TOKEN, cell, rows_of
from torch_specops.triton_kernels.portable.values import row_of

# `verdicts` holds each row's token and its outcome: one of these, or the `Status` of a row that emits nothing.
GOES_ON, ENDS = tl.constexpr(0), tl.constexpr(-1)


def prepare_walk(call: Call) -> None:
    """Before the plan. Names the draft distribution, if there is one, `proposal`."""
    call.default(draft_probs=None, draft_logits=None, scaled_logits=False)
    from_logits = call["draft_logits"] is not None
    call.set(k=call["new_tokens"].shape[1] - 1, from_logits=from_logits)
    call.alias(max_depths="num_acceptable", proposal="draft_logits" if from_logits else "draft_probs")
    shapes = {"verdicts": (call["num_rows"], 2), "path": call["new_tokens"].shape, "num_new": call["status"].shape}
    for name, shape in shapes.items():
        if name not in call.values:
            call.scratch(name, *shape)


@triton.jit
def result_of(verdicts, row):
    return tl.load(row_of(verdicts, 2, row)), tl.load(row_of(verdicts, 2, row) + 1)


@triton.jit
def set_result(verdicts, row, token, outcome):
    tl.store(row_of(verdicts, 2, row), token)
    tl.store(row_of(verdicts, 2, row) + 1, outcome)


@triton.jit
def _child(plan, row, token, end):
    """The first child that holds the token, or `end`."""
    child, base = end, row + 1
    while (child == end) & (base < end):
        rows = base + lanes()
        holds = load_if(cell(plan, rows, DEPTH), rows < end) > 0
        holds &= (load_if(cell(plan, rows, PARENT), holds) == row) & (load_if(cell(plan, rows, TOKEN), holds) == token)
        child = lane_min(tl.where(holds, rows, end))
        base += LANES
    return child


@triton.jit
def walk(new_tokens, path, num_new, status, k, verdicts, plan, request):
    first, end = rows_of(plan, request)
    emitted, visited = row_of(new_tokens, k + 1, request), row_of(path, k + 1, request)
    row, count, outcome = first, 0, 0
    while row < end:
        token, outcome = result_of(verdicts, row)
        if outcome <= 0:
            tl.store(emitted + count, token)
            tl.store(visited + count, row - first)
            count += 1
        row = _child(plan, tl.where(outcome == GOES_ON, row, end), token, end)
    pad_results(emitted, visited, -1, count, k + 1)
    tl.store(num_new + request, count)
    tl.store(status + request, tl.maximum(outcome, 0))


@unspecialized
def walk_kernel(new_tokens, path, num_new, status, k, verdicts, plan, batch):
    """A program walks one request from its root, and writes the tokens on the way."""
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        walk(new_tokens, path, num_new, status, k, verdicts, plan, request)
