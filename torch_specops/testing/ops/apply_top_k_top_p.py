import math

import numpy as np
from torch import Tensor

from torch_specops.limits import GREEDY_BELOW
from torch_specops.reference.apply_top_k_top_p import lowest_kept
from torch_specops.reference.batch import parameter, row_status
from torch_specops.testing.calls import Args, live_requests, slots_of, used_rows
from torch_specops.testing.rounding_draws import ROUNDING, sum_error
from torch_specops.testing.strategies import Batch, Request, Row
from torch_specops.testing.subject import Results, differs, require_none


def strategy(batch: Batch) -> Args:
    vocab, _ = batch.vocab_and_rows(most_drafts=9)
    optional = batch.optional("top_k", "top_p", "min_p", probability=0.75)
    used = optional(top_k=0, top_p=0, min_p=0)

    def values(request: Request) -> Args:
        rows, temperature = request.logits_rows(vocab), request.temperature()
        return {"logits": rows, "temperature": temperature} | optional(
            **filters_for(request, rows, vocab, temperature, used)
        )

    return batch.pack(values, logits=vocab) | batch.rows()


def filters_for(request: Request, rows: list[Row], vocab: int, temperature: float, used: Args) -> Args:
    filters = {
        "top_k": request.limit(request.choice((0, 0, -1, 1, 2, 3, 50, vocab, 1 + request.position(vocab))), 0.25),
        "top_p": request.choice((1.0, 1.0, 0.5, 0.9, 0.95, 0.999, 0.0, request.random(), request.random())),
        "min_p": request.choice((0.0, 0.0, 0.0, 0.05, 0.3, 1e-4, 1.0, request.random())),
    }
    if rows and temperature > 0.01 and np.isfinite(rows[0].max()) and request.chance(0.6):
        filters |= _filters_at_an_edge(request, rows[0], temperature, used)
    return filters


def _filters_at_an_edge(request: Request, row: Row, temperature: float, used: Args) -> Args:
    """Settings under which every filter bites, each on or just beside the value at which one more token would stay."""

    def beside(edge: float) -> float:
        return min(edge * (1 + request.choice((0.0, 2e-4, 2e-4, -2e-4, -2e-4))), 1.0)

    weights = np.exp((np.sort(row[row > -math.inf])[::-1] - row.max()) / temperature)
    filters: Args = {"min_p": 0.0, "top_k": request.limit(0, 0.6)}
    for name in ("min_p", "top_k"):
        if name in used and request.chance(0.6):
            weights = weights[: max(len(weights) - 1 - request.position(len(weights)) // 2, 1)]
            filters[name] = beside(weights[-1]) if name == "min_p" else len(weights)
    return filters | {"top_p": beside(weights[: 1 + request.position(len(weights))].sum() / weights.sum())}


def threshold_bounds(args: Args, p: int, row: Tensor) -> tuple[float, float] | None:
    """The lowest logit kept under slightly looser and slightly tighter settings. None if the row is never filtered."""
    temperature, top_k = parameter(args["temperature"], p), int(args["top_k"][p]) if "top_k" in args else 0
    top_p, min_p = parameter(args.get("top_p"), p, 1.0), parameter(args.get("min_p"), p)
    if temperature < GREEDY_BELOW or row_status(row.tolist()) != 0:
        return None
    weight_error = 4 * ROUNDING * (1 - math.log(min_p)) if min_p else 0.0
    # Both the mass above a token and the total are sums.
    mass_error = 0.0 if top_p == 1 else 2 * sum_error(int(row.isfinite().sum()))

    def lowest(sign: int) -> float:
        mass, weight = top_p * (1 - sign * mass_error), min(min_p * (1 + sign * weight_error), 1.0)
        return lowest_kept(row.tolist(), temperature, top_k, mass, weight)

    return lowest(-1), lowest(1)


def require_within_rounding(args: Args, got: Results, expected: Results) -> None:
    """A row's threshold may be any logit between those of slightly looser and slightly tighter settings."""
    wrong, rows, param_slots = differs(got["logits"], expected["logits"]), used_rows(args), slots_of(args, "param_slot")
    for request in live_requests(args):
        for row in rows[request]:
            before = args["logits"][row]
            if wrong[row].any() and (bounds := threshold_bounds(args, param_slots[request], before)):
                threshold = got["logits"][row].masked_fill(got["logits"][row] == -math.inf, math.inf).min()
                if bounds[0] <= threshold.item() <= bounds[1]:
                    wrong[row] = differs(got["logits"][row], before.masked_fill(before < threshold, -math.inf))
    require_none(wrong, "logits", got["logits"], expected["logits"])
