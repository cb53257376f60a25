"""Decides whether a result is right where fp32 allows more than one.

Nothing here is a tolerance on results as such. Each bound follows one formula of an op through fp32, and a result
that differs from the reference passes only if some values inside those bounds lead to it.
"""

import math

import torch
from torch import Tensor

from torch_specops.reference.apply_top_k_top_p import lowest_kept
from torch_specops.reference.batch import GREEDY_BELOW, parameter, row_status
from torch_specops.testing.calls import Args, live_requests, slots_of, used_rows
from torch_specops.testing.rounding_draws import ROUNDING, require_possible_walk, sum_error
from torch_specops.testing.subject import Results, differs, expected_of, require_alike, require_equal, require_none

_REFERENCE = "the reference"


def require_right(op: str, args: Args, got: Results) -> None:
    """Require the reference's results, or ones that are shown to lie within rounding of them."""
    expected = expected_of(op, args)
    require_alike(got, expected, _REFERENCE)
    if not any(differs(got[name], expected[name]).any() for name in got):
        return
    if op == "verify_drafts":
        _check_walks(args, got, expected)
    elif op == "apply_top_k_top_p_":
        _check_cuts(args, got["logits"], expected["logits"])
    elif op == "apply_penalties_":
        _check_penalties(args, got["logits"], expected["logits"])
    elif op == "token_logprobs":
        _check_logprobs(args, got, expected)
    else:
        require_equal(got, expected, _REFERENCE)


def _check_walks(args: Args, got: Results, expected: Results) -> None:
    live = live_requests(args)
    for request in range(len(got["status"])):
        mine, theirs = ({name: value[request].tolist() for name, value in each.items()} for each in (got, expected))
        if mine != theirs:
            message = f"request {request} gets {mine}, but {_REFERENCE} gives {theirs}"
            if request not in live:
                raise AssertionError(message)
            require_possible_walk(args, request, mine, f"{message}, beyond rounding")


def _check_cuts(args: Args, got: Tensor, expected: Tensor) -> None:
    """A row may be cut at any logit that lies between the cuts of slightly looser and slightly tighter settings."""
    wrong, rows, param_slots = differs(got, expected), used_rows(args), slots_of(args, "param_slot")
    for request in live_requests(args):
        p = param_slots[request]
        temperature, top_k = parameter(args["temperature"], p), int(args["top_k"][p]) if "top_k" in args else 0
        top_p, min_p = parameter(args.get("top_p"), p, 1.0), parameter(args.get("min_p"), p)
        for row in rows[request]:
            before = args["logits"][row]
            if not wrong[row].any() or temperature < GREEDY_BELOW or row_status(before.tolist()) != 0:
                continue
            weight_error = 4 * ROUNDING * (1 - math.log(min_p)) if min_p else 0.0
            # Both the mass above a token and the total are sums.
            mass_error = 0.0 if top_p == 1 else 2 * sum_error(int(before.isfinite().sum()))
            loose, tight = (
                lowest_kept(
                    before.tolist(),
                    temperature,
                    top_k,
                    top_p * (1 - sign * mass_error),
                    min(min_p * (1 + sign * weight_error), 1.0),
                )
                for sign in (-1, 1)
            )
            cut = got[row].masked_fill(got[row] == -math.inf, math.inf).min()
            if loose <= cut.item() <= tight:
                wrong[row] = differs(got[row], before.masked_fill(before < cut, -math.inf))
    require_none(wrong, "logits", got, expected, _REFERENCE)


def _check_penalties(args: Args, got: Tensor, expected: Tensor) -> None:
    """A fused multiply-add or an inexact division moves the fp32 value by a few roundings of its terms' sizes."""
    before = args["logits"].float()
    unrounded = expected_of("apply_penalties_", args | {"logits": before})["logits"]
    # With these signs every term pulls the same way, so the op itself adds up their sizes.
    aligned: Args = {name: args[name].abs() for name in ("frequency", "presence") if name in args}
    if "repetition" in args:
        aligned["repetition"] = torch.maximum(args["repetition"].float(), 1 / args["repetition"].float())
    size = -expected_of("apply_penalties_", args | aligned | {"logits": -before.abs()})["logits"]
    size_limit = torch.finfo(torch.float32).max
    error = torch.where(size == before.abs(), 0.0, 6 * ROUNDING * size.clamp(max=size_limit))
    possible = ((unrounded - error).to(got.dtype) <= got) & (got <= (unrounded + error).to(got.dtype))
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
