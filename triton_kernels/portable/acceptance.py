"""Which drafts are accepted, given each one's log(p / q): by rejection sampling, or by block verification.

Rejection sampling looks at one row, which is block verification with a weight of 1 before every draft. A block's row
needs the ratios of the rows before it, and then the outcomes of those after it. Other programs write these, so the same
kernel is launched three times, and each stage is given rows only in the launches where it has work.
"""

import torch
import triton
import triton.language as tl

from torch_specops import limits
from torch_specops.enums import Status
from torch_specops.triton_kernels.portable.lanes import LANES, any_lane, lanes, load_if
from torch_specops.triton_kernels.portable.launch import Args, Call, unspecialized
from torch_specops.triton_kernels.portable.noise import ACCEPTANCE_STREAM, uniform
from torch_specops.triton_kernels.portable.plan import DEPTH, END, NEXT_DRAFT, PARAM_ROW, POSITION, REQUEST, planned
from torch_specops.triton_kernels.portable.values import INF, entry_of
from torch_specops.triton_kernels.portable.walk import GOES_ON, set_result

# The ratio of a row that has no draft to test.
UNTESTED = INF
NOT_PROBABILITIES = tl.constexpr(Status.NOT_PROBABILITIES.value)
_MOST_PROBABILITY, _MASS_SLACK = tl.constexpr(limits.MOST_PROBABILITY), tl.constexpr(limits.MASS_SLACK)
# For `fuse`: the stages before the one that decides, that one, and those that need the final results.
BEFORE, DECIDING = {"num_rows": "rows_before"}, {"num_rows": "rows_deciding"}
AFTER = {"num_rows": "rows_after", "batch": "batch_after"}


def prepare_acceptance(call: Call) -> None:
    call.default(block=False)
    call.scratch("ratios", call["num_rows"], dtype=torch.float32)
    call.scratch("standing", call["num_rows"])


def launches_of(call: Call) -> list[Args]:
    """The values to set before each launch. In a block's first launch the deciding stage only finds the ratios."""
    rows, batch = call["num_rows"], call["batch"]
    launches = ((1, 1, 0), (0, 1, 0), (0, 0, 1)) if call["block"] else ((1, 1, 1),)
    return [
        {"rows_before": rows * before, "rows_deciding": rows * deciding, "rows_after": rows * after}
        | {"batch_after": batch * after, "decides": int(after or not before)}
        for before, deciding, after in launches
    ]


@triton.jit
def proposal_of(proposal, stride, stride1, from_logits, k, plan, row):
    """The distribution of the draft that a chain's row tests."""
    table_row = tl.where(from_logits != 0, planned(plan, row, PARAM_ROW), planned(plan, row, REQUEST))
    return entry_of(proposal, stride, stride1, table_row, tl.minimum(planned(plan, row, DEPTH), k - 1))


@triton.jit
def is_probability(entries):
    return (entries >= 0.0) & (entries <= _MOST_PROBABILITY)


@triton.jit
def mass_of(entries):
    """An entry of `draft_probs` that is no probability counts as more than all the mass."""
    return tl.where(is_probability(entries), entries, 2.0)


@triton.jit
def is_whole(mass):
    return (mass >= 1.0 - _MASS_SLACK) & (mass <= 1.0 + _MASS_SLACK)


@triton.jit
def weigh_prefix(ratios, plan, row, seed, block):
    """(the log of the weight, the uniform) of the drafts that lead to a row. They need uniform < weight to stand."""
    count = tl.where(block != 0, planned(plan, row, DEPTH), 0)
    log_weight, u = 0.0, 0.0
    if count > 0:
        u = uniform(seed, planned(plan, row, POSITION) - 1, ACCEPTANCE_STREAM, count - 1)
        for earlier in range(row - count, row):
            ratio = tl.load(ratios + earlier)
            log_weight = tl.where(ratio < UNTESTED, tl.minimum(log_weight + ratio, 0.0), -INF)
    return log_weight, u


@triton.jit
def keeps_draft(log_weight, plan, row, seed, block):
    """Whether a row's draft, with this weight, is accepted whatever later rows hold."""
    u = uniform(
        seed, planned(plan, row, POSITION), ACCEPTANCE_STREAM, tl.where(block != 0, planned(plan, row, DEPTH), 0)
    )
    # In a block the next row has the last word, unless it is sure to agree or lies past `num_acceptable`.
    is_final = (block == 0) | (log_weight >= 0) | (planned(plan, row + 1, DEPTH) < 0)
    return is_final & (tl.log(u) < log_weight)


@triton.jit
def set_standing(standing, row, kept, weight, u, left):
    """Whether the drafts that lead to a row stand. `left` is the mass of its residual, or +inf if it tests no draft."""
    stands = (u < weight) & (u * (1 - weight) <= left * (1 - u))
    tl.store(standing + row, tl.where(kept | stands, 1, 0))


@unspecialized
def settle_blocks_kernel(verdicts, standing, ratios, plan, num_rows, block):
    """A program accepts its row's draft if any longer prefix of the block stands."""
    if block != 0:
        for row in range(tl.program_id(0), num_rows, tl.num_programs(0)):
            ratio = tl.load(ratios + row)
            if (ratio > -INF) & (ratio < UNTESTED):
                base, end = row + 1, planned(plan, planned(plan, row, REQUEST), END)
                while base < end:
                    later = base + lanes()
                    stands = any_lane(load_if(standing + later, later < end) != 0)
                    if stands:
                        set_result(verdicts, row, planned(plan, row, NEXT_DRAFT), GOES_ON)
                    base = tl.where(stands, end, base + LANES)
