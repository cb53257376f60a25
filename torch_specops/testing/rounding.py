"""Decides whether a result is right where fp32 allows more than one.

Nothing here is a tolerance on results as such. Each bound follows one formula of an op through fp32, and a result
that differs from the reference passes only if some values inside those bounds lead to it.
"""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor

from torch_specops.testing.calls import (
    Args,
    batch_size,
    live_requests,
    returned_by,
    slots_of,
    used_rows,
    without,
    written_by,
)
from torch_specops.testing.rounding_draws import ROUNDING, possible_logprobs, require_possible_walk, sum_error
from torch_specops.testing.rounding_edits import cut_bounds, penalty_bounds
from torch_specops.testing.rounding_step import require_possible_step
from torch_specops.testing.rounding_trees import require_possible_tree
from torch_specops.testing.separate_ops import call, scoring_call
from torch_specops.testing.subject import Results, differs, expected_of, require_alike, require_equal, require_none

_REFERENCE = "the reference"


def require_right(op: str, args: Args, got: Results) -> None:
    """Require the reference's results, or ones that are shown to lie within rounding of them."""
    expected = expected_of(op, args)
    require_alike(got, expected, _REFERENCE)
    if not any(differs(got[name], expected[name]).any() for name in got):
        return
    if op in ("verify_drafts", "verify_tree"):
        _check_walks(args, got, expected, require_possible_walk)
    elif op == "tree_propose":
        _check_walks(args, got, expected, require_possible_tree)
    elif op == "decode_step_":
        _check_step(args, got, expected)
    elif op == "apply_top_k_top_p_":
        _check_cuts(args, got["logits"], expected["logits"])
    elif op == "apply_penalties_":
        _check_penalties(args, got["logits"], expected["logits"])
    elif op == "sample_drafts":
        _check_children(args, got, expected)
    elif op == "token_logprobs":
        _check_logprobs(args, got, expected)
    else:
        require_equal(got, expected, _REFERENCE)


def _check_step(args: Args, got: Results, expected: Results) -> None:
    """The tokens must be possible. The logprobs and the histories must then be those of these very tokens."""
    scores, histories = returned_by("token_logprobs"), written_by("decode_step_")
    kept, expected = (without(each, *scores, *histories) for each in (got, expected))
    _check_walks(args, kept, expected, require_possible_step)
    require_right("token_logprobs", scoring_call(args, kept), {name: got[name] for name in scores})
    appended = call(expected_of, "append_tokens_", args | kept, num_new=kept["num_kept"])
    require_equal({name: got[name] for name in histories}, appended, _REFERENCE)


def _check_walks(
    args: Args, got: Results, expected: Results, require_possible: Callable[[Args, int, dict[str, Any], str], None]
) -> None:
    live = live_requests(args)
    for request in range(batch_size(args)):
        mine, theirs = ({name: value[request].tolist() for name, value in each.items()} for each in (got, expected))
        if mine != theirs:
            message = f"request {request} gets {mine}, but {_REFERENCE} gives {theirs}"
            if request not in live:
                raise AssertionError(message)
            require_possible(args, request, mine, f"{message}, beyond rounding")


def _check_children(args: Args, got: Results, expected: Results) -> None:
    """A row that has children may have them in another order; the logprobs must be those of these very tokens."""
    wrong = {name: differs(value, expected[name]) for name, value in got.items()}
    for request in live_requests(args):
        for row in used_rows(args)[request]:
            children, logprobs = got["children"][row], got["child_logprobs"][row]
            if expected["children"][row, 0] < 0 or not any(each[row].any() for each in wrong.values()):
                continue
            if (exact := possible_logprobs(args, request, row, children.tolist())) is not None:
                exact = exact.float().where(children >= 0, -math.inf)
                close = (logprobs - exact).abs() <= sum_error(args["logits"].shape[1]) + 8 * ROUNDING * exact.abs()
                wrong["children"][row] = False
                wrong["child_logprobs"][row] = differs(logprobs, exact) & ~(close & exact.isfinite())
    for name, value in got.items():
        require_none(wrong[name], name, value, expected[name], _REFERENCE)


def _check_cuts(args: Args, got: Tensor, expected: Tensor) -> None:
    """A row may be cut at any logit that lies between the cuts of slightly looser and slightly tighter settings."""
    wrong, rows, param_slots = differs(got, expected), used_rows(args), slots_of(args, "param_slot")
    for request in live_requests(args):
        for row in rows[request]:
            before = args["logits"][row]
            if wrong[row].any() and (bounds := cut_bounds(args, param_slots[request], before)):
                cut = got[row].masked_fill(got[row] == -math.inf, math.inf).min()
                if bounds[0] <= cut.item() <= bounds[1]:
                    wrong[row] = differs(got[row], before.masked_fill(before < cut, -math.inf))
    require_none(wrong, "logits", got, expected, _REFERENCE)


def _check_penalties(args: Args, got: Tensor, expected: Tensor) -> None:
    low, high = penalty_bounds(args)
    possible = (low <= got) & (got <= high)
    require_none(differs(got, expected) & ~possible, "logits", got, expected, _REFERENCE)


def _check_logprobs(args: Args, got: Results, expected: Results) -> None:
    """The normaliser carries the error of a sum over the row; ranks, ids and padding are exact."""
    normaliser_error = sum_error(args["logits"].shape[1])
    scored = {"token_logprobs": expected["ranks"] > 0, "top_logprobs": expected["top_ids"] >= 0}
    for name, value in got.items():
        wrong = differs(value, expected[name])
        if name in scored:
            close = (value - expected[name]).abs() <= normaliser_error + 4 * ROUNDING * expected[name].abs()
            wrong &= ~(close & scored[name] & expected[name].isfinite())
        require_none(wrong, name, value, expected[name], _REFERENCE)
