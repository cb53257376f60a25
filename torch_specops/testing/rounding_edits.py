"""How far fp32 lets a penalised logit or a cut move."""

import math

import torch
from torch import Tensor

from torch_specops.limits import GREEDY_BELOW
from torch_specops.reference.apply_top_k_top_p import lowest_kept
from torch_specops.reference.batch import parameter, row_status
from torch_specops.testing.calls import Args
from torch_specops.testing.rounding_draws import ROUNDING, sum_error
from torch_specops.testing.subject import expected_of


def penalty_bounds(args: Args) -> tuple[Tensor, Tensor]:
    """A fused multiply-add or an inexact division moves the fp32 value by a few roundings of its terms' sizes."""
    before, dtype = args["logits"].float(), args["logits"].dtype
    unrounded = expected_of("apply_penalties_", args | {"logits": before})["logits"]
    # With these signs every term pulls the same way, so the op itself adds up their sizes.
    aligned: Args = {name: args[name].abs() for name in ("frequency", "presence") if name in args}
    if "repetition" in args:
        aligned["repetition"] = torch.maximum(args["repetition"].float(), 1 / args["repetition"].float())
    size = -expected_of("apply_penalties_", args | aligned | {"logits": -before.abs()})["logits"]
    size_limit = torch.finfo(torch.float32).max
    error = torch.where(size == before.abs(), 0.0, 6 * ROUNDING * size.clamp(max=size_limit))
    return (unrounded - error).to(dtype), (unrounded + error).to(dtype)


def cut_bounds(args: Args, p: int, row: Tensor) -> tuple[float, float] | None:
    """The lowest logit kept under slightly looser and slightly tighter settings. None if the row is never cut."""
    temperature, top_k = parameter(args["temperature"], p), int(args["top_k"][p]) if "top_k" in args else 0
    top_p, min_p = parameter(args.get("top_p"), p, 1.0), parameter(args.get("min_p"), p)
    if temperature < GREEDY_BELOW or row_status(row.tolist()) != 0:
        return None
    weight_error = 4 * ROUNDING * (1 - math.log(min_p)) if min_p else 0.0
    # Both the mass above a token and the total are sums.
    mass_error = 0.0 if top_p == 1 else 2 * sum_error(int(row.isfinite().sum()))
    loose, tight = (
        lowest_kept(
            row.tolist(),
            temperature,
            top_k,
            top_p * (1 - sign * mass_error),
            min(min_p * (1 + sign * weight_error), 1.0),
        )
        for sign in (-1, 1)
    )
    return loose, tight
