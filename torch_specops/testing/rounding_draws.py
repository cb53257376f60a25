"""The walks and the children that fp32 allows, found by carrying each score as an interval."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_specops.enums import Status
from torch_specops.limits import DRAW_BLOCK, GREEDY_BELOW
from torch_specops.reference.batch import parameter, row_status
from torch_specops.reference.noise import Noise
from torch_specops.reference.sample_drafts import noise_of
from torch_specops.reference.verify_drafts import are_probabilities, is_distribution
from torch_specops.testing.calls import Args, ancestors_of, drafts_of, slots_of, used_rows

# The relative error of one fp32 operation, and the size below which a device may flush a number to zero.
ROUNDING = 2.0**-24
_FLUSHED = 2.0**-126
# A score this far behind may become -inf on the way.
_OVERFLOWS = 2.0**120
# In place of a token that would be drawn from the residual of a q that is no distribution.
_UNSOUND = -1


class _Interval(NamedTuple):
    low: Tensor
    high: Tensor


def sum_error(terms: int) -> float:
    """The relative error of a softmax's denominator in fp32.

    An exponential is off by four roundings for each unit of its exponent, which averages at most log(terms). A term
    then passes through at most an eighth of the additions, since any vector unit keeps eight running sums.
    """
    return ROUNDING * (4 + 4 * math.log(terms) + min(terms, 32 + terms / 8))


class Walk(NamedTuple):
    tokens: list[int]
    path: list[int]
    status: int = 0


def require_possible_walk(args: Args, request: int, got: dict[str, Any], message: str) -> None:
    rows, width = used_rows(args)[request], len(got["new_tokens"])
    for walk in possible_walks(args, request, lambda j, depth: [args["logits"][rows[j]]]):
        padding = [-1] * (width - len(walk.tokens))
        results = {"new_tokens": walk.tokens + padding, "num_new": len(walk.tokens), "status": walk.status}
        if got == results | ({"path": walk.path + padding} if "path" in got else {}):
            return
    raise AssertionError(message)


def possible_walks(args: Args, request: int, versions: Callable[[int, int], Iterable[Tensor]]) -> Iterator[Walk]:
    """`versions(j, depth)` gives the logits that sampling row j may hold."""
    rows = used_rows(args)[request]
    drafts, ancestors = [*drafts_of(args, request, rows), -1], ancestors_of(args, request, rows)
    limit = int(args["num_acceptable"][request]) if "num_acceptable" in args else len(rows)
    if args.get("block") and _temperature(args, request) >= GREEDY_BELOW:
        yield from _block_walks(args, request, versions, drafts[: limit + 1])
        return
    begun = [(Walk([], []), 0)]
    while begun:
        walk, j = begun.pop()
        depth, outcomes = len(walk.tokens), set[tuple[int, bool]]()
        for row in versions(j, depth):
            if status := _status(args, request, j, row, drafts[j]):
                yield walk._replace(status=status)
            else:
                outcomes.update(_outcomes(args, request, depth, row.double(), drafts[j]))
        children = [child for child, path in ancestors.items() if path and path[:-1] == ancestors[j]]
        for token, accepted in outcomes:
            if token == _UNSOUND:
                yield walk._replace(status=Status.NOT_PROBABILITIES.value)
                continue
            longer = Walk([*walk.tokens, token], [*walk.path, j])
            holders = [child for child in children if drafts[child - 1] == token and (accepted or "parents" in args)]
            if holders and depth < limit:
                begun.append((longer, holders[0]))
            else:
                yield longer


def _status(args: Args, request: int, j: int, row: Tensor, draft: int) -> int:
    """Of the logits, and of the draft's own probability."""
    tested = draft >= 0 and "draft_probs" in args and _temperature(args, request) >= GREEDY_BELOW
    own = args["draft_probs"][request, j, draft : draft + 1].tolist() if tested else []
    return row_status(row.tolist()) or (0 if are_probabilities(own) else Status.NOT_PROBABILITIES.value)


def _temperature(args: Args, request: int) -> float:
    return parameter(args["temperature"], slots_of(args, "param_slot")[request])


def _noise(args: Args, request: int, j: int) -> Noise:
    return Noise(int(args["seeds"][slots_of(args, "param_slot")[request]]), int(args["seq_lens"][request]) + j)


def _target(args: Args, request: int, row: Tensor) -> _Interval:
    return _scaled(row.double(), 1.0 if args.get("scaled_logits") else _temperature(args, request))


def _proposals(args: Args, request: int, j: int, draft: int) -> Iterator[_Interval | None]:
    """q if the draft may be tested, and None if it may go untested."""
    q, param_slot = None, slots_of(args, "param_slot")[request]
    if draft >= 0 and "draft_probs" in args:
        given = args["draft_probs"][request, j].double()
        q = _Interval(given * (given >= _FLUSHED), given)
    elif draft >= 0 and row_status(args["draft_logits"][param_slot, j].tolist()) == 0:
        q = _softmax(_scaled(args["draft_logits"][param_slot, j].double(), _temperature(args, request)))
    if q is None or (draft < len(q.low) and q.low[draft] <= 0):
        yield None
    if q is not None and (draft >= len(q.low) or q.high[draft] > 0):
        yield q


def _outcomes(args: Args, request: int, j: int, row: Tensor, draft: int) -> Iterator[tuple[int, bool]]:
    """Every token that a row of depth j may emit, and whether it is then the accepted draft."""
    if _temperature(args, request) < GREEDY_BELOW:
        yield int(row.argmax()), int(row.argmax()) == draft
        return
    noise, x = _noise(args, request, j), _target(args, request, row)
    if "draft_probs" not in args and "draft_logits" not in args:
        yield from ((token, token == draft) for token in _draws(x, noise, 0))
        return
    for q in _proposals(args, request, j, draft):
        yield from ((token, False) for token in _draws(x, noise, 0)) if q is None else _tested(args, x, q, draft, noise)


def _is_unsound(args: Args, q: _Interval) -> bool:
    return "draft_probs" in args and not is_distribution(q.high.tolist())


def _tested(args: Args, x: _Interval, q: _Interval, draft: int, noise: Noise) -> Iterator[tuple[int, bool]]:
    p = _softmax(x)
    if draft < len(p.low):
        uniform = noise.uniform(2, 0)
        if uniform * q.low[draft] < p.high[draft]:
            yield draft, True
        if uniform * q.high[draft] < p.low[draft]:
            return
    tokens = [_UNSOUND] if _is_unsound(args, q) else _recoveries(x, _residual(p, q), noise)
    yield from ((token, False) for token in tokens)


def _residual(p: _Interval, q: _Interval, least: float = 1.0, most: float = 1.0) -> _Interval:
    """max(w * p - q, 0) for a weight w between these two."""
    return _Interval((least * p.low - q.high).clamp(min=0.0), (most * p.high - q.low).clamp(min=0.0))


def _recoveries(x: _Interval, left: _Interval, noise: Noise) -> Iterator[int]:
    if not left.low.any():
        yield from _draws(x, noise, 3)
    yield from _draws(_Interval(left.low.log(), left.high.log()), noise, 3)


def _block_walks(
    args: Args, request: int, versions: Callable[[int, int], Iterable[Tensor]], drafts: list[int]
) -> Iterator[Walk]:
    """`standing` holds the walks that may be the longest to stand so far. The weight lies in [least, most]."""
    standing: list[Walk] = []
    least, most, uniform = 1.0, 1.0, 0.0
    for j, draft in enumerate(drafts):
        noise, path = _noise(args, request, j), list(range(j + 1))
        stood, may_fall, ratios = [], False, []
        for row in versions(j, j):
            x = _target(args, request, row)
            status = _status(args, request, j, row, draft)
            for q in [None] if status else _proposals(args, request, j, draft):
                if q is None:
                    if uniform < most and status:
                        yield Walk(drafts[:j], path[:j], status)
                    elif uniform < most:
                        yield from (Walk([*drafts[:j], token], path) for token in _draws(x, noise, 0))
                    yield from standing if uniform >= least else ()
                    continue
                left = _residual(p := _softmax(x), q, least, most)
                ratios += _ratios(p, q, draft)
                if _is_unsound(args, q):
                    stood += [Walk(drafts[:j], path[:j], Status.NOT_PROBABILITIES.value)] * (uniform < most)
                    may_fall |= uniform >= least
                    continue
                if uniform * (1 - most) <= left.high.sum() * (1 - uniform):
                    stood += [Walk([*drafts[:j], token], path) for token in _recoveries(x, left, noise)]
                may_fall |= bool(uniform * (1 - least) > left.low.sum() * (1 - uniform))
        if not ratios:
            return
        standing = stood + standing * may_fall
        least, most = min(least * min(ratios), 1.0), min(most and most * max(ratios), 1.0)
        uniform = noise.uniform(2, j)
    yield from [Walk(drafts, list(range(len(drafts))))] if uniform < most else ()
    yield from standing if uniform >= least else ()


def _ratios(p: _Interval, q: _Interval, draft: int) -> list[float]:
    """The least and the most that p / q of a draft may be, when it is summed with others as a logarithm."""
    if draft >= len(p.low) or p.high[draft] == 0:
        return [0.0]
    slack = 8 * ROUNDING * (1 + q.high[draft].log().abs() + p.high[draft].log().abs())
    return [float(p.low[draft] / q.high[draft] * (1 - slack)), float(p.high[draft] / q.low[draft] * (1 + slack))]


def _scaled(row: Tensor, temperature: float) -> _Interval:
    x = (row - row.max()) / temperature
    return _Interval(x * (1 + 4 * ROUNDING), x * (1 - 4 * ROUNDING))


def _softmax(x: _Interval) -> _Interval:
    total, error = x.high.exp().sum(), sum_error(len(x.high)) + 4 * ROUNDING
    low, high = x.low.exp() / total * (1 - error), x.high.exp() / total * (1 + error)
    return _Interval(low * (low >= _FLUSHED), high)


def _draws(x: _Interval, noise: Noise, stream: int) -> Iterator[int]:
    for block in _winners(_block_scores(x, noise, stream)):
        yield from (block * DRAW_BLOCK + place for place in _winners(_token_scores(x, noise, stream, block)))


def _block_scores(x: _Interval, noise: Noise, stream: int) -> _Interval:
    blocks = _Interval(*(torch.stack([block.logsumexp(0) for block in side.split(DRAW_BLOCK)]) for side in x))
    return _with_noise(blocks, noise, stream, 0, sum_error(DRAW_BLOCK) if len(blocks.low) > 1 else 0.0)


def _token_scores(x: _Interval, noise: Noise, stream: int, block: int) -> _Interval:
    start = block * DRAW_BLOCK
    return _with_noise(_Interval(*(side[start : start + DRAW_BLOCK] for side in x)), noise, stream + 1, start, 0.0)


def _with_noise(scores: _Interval, noise: Noise, stream: int, start: int, error: float) -> _Interval:
    gumbel = torch.tensor(
        [noise.gumbel(stream, start + index) for index in range(len(scores.low))], dtype=torch.float64
    )
    # Two logarithms make the noise, and one addition brings it in.
    slack = error + 4 * ROUNDING * (2 + gumbel.abs() + scores.high.nan_to_num(neginf=0.0).abs())
    return _Interval(scores.low + gumbel - slack, scores.high + gumbel + slack)


def _winners(scores: _Interval) -> list[int]:
    """The indices whose best score reaches every rival's worst."""
    return ((scores.high >= scores.low.max()) & (scores.high > -math.inf)).nonzero()[:, 0].tolist()


def possible_logprobs(args: Args, request: int, row: int, children: list[int]) -> _Interval | None:
    """The logprobs of these children of a row of `sample_drafts`, or None if it cannot give them."""
    param_slot, logits = slots_of(args, "param_slot")[request], args["logits"][row].double()
    temperature = _temperature(args, request)
    if temperature < GREEDY_BELOW:
        order = logits.sort(descending=True, stable=True)
        best = order.indices[order.values > -math.inf].tolist() + [-1] * len(children)
        if children != best[: len(children)]:
            return None
        scores, temperature = _Interval(logits, logits), 1.0
    else:
        request_noise = int(args["seeds"][param_slot]), int(args["seq_lens"][request]), int(args["depths"][row])
        noise, stream = noise_of(*request_noise, bool(args.get("with_distribution")))
        scores = _both_levels(_scaled(logits, temperature), noise, stream)
    left = _Interval(scores.low.clone(), scores.high.clone())
    for token in children:
        if token not in _winners(left) if token != -1 else left.low.max() > -_OVERFLOWS:
            return None
        if token != -1:
            left.low[token] = left.high[token] = -math.inf
    if "logit_error" not in args:
        return _Interval(*[torch.log_softmax((logits - logits.max()) / temperature, 0)[children]] * 2)
    taken, scale = torch.tensor(children) >= 0, temperature / args["logit_error"]
    low, high = (
        (torch.cat([own[children].where(taken, -math.inf), rest.max().repeat(len(children) + 1)]) - scores.low.max())
        * scale
        for own, rest in zip(scores, left, strict=True)
    )
    return _Interval(low[: len(children)] - high.logsumexp(0), high[: len(children)] - low.logsumexp(0))


def _both_levels(x: _Interval, noise: Noise, stream: int) -> _Interval:
    lows, highs = [], []
    for block, (low, high) in enumerate(zip(*_block_scores(x, noise, stream), strict=True)):
        own = _token_scores(x, noise, stream, block)
        lows.append(low + own.low - own.high.max().nan_to_num(neginf=0.0))
        highs.append(high + (own.high - own.low.max().nan_to_num(neginf=0.0)).clamp(max=0.0))
    return _Interval(torch.cat(lows), torch.cat(highs))
