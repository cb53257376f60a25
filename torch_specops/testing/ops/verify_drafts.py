import math

import numpy as np

from torch_specops.testing.rounding import require_possible_requests
from torch_specops.testing.rounding_draws import require_possible_walk
from torch_specops.testing.strategies import Args, Batch, Request, Results, Row


def logit_unit(temperature: float) -> float:
    """The gap between two logits that makes one e times as likely, or any clear gap where the best always wins."""
    return temperature if temperature > 0.01 else 1.0


def strategy(batch: Batch) -> Args:
    vocab, width = batch.vocab_and_rows()
    form = next((name for name in ("draft_logits", "draft_probs") if batch.uses(name, 0.35)), None)
    scaled, optional = batch.chance(0.25, "scaled_logits"), batch.optional("num_acceptable")
    block = maybe_block(batch, form)

    def values(request: Request) -> Args:
        temperature, agreement = request.temperature(), request.choice((1.0, 0.9, 0.6, 0.0))
        unit, lead = logit_unit(temperature), 6 if request.rows > 4 else request.choice((0, 2, 6))
        rows, drafts = [request.logits(vocab) for _ in range(request.rows)], []
        draft_rows, contested = np.zeros((width, vocab)), bool(block) and request.chance(0.85)
        for j, row in enumerate(rows[:-1]):
            if request.chance(agreement):
                drafts.append(request.position(vocab))
                row[drafts[j]] = row.max() + (1 if scaled else unit) * (math.log(vocab) + lead) + 1e-3 * abs(row.max())
            else:
                drafts.append(request.choice((int(row.argmax()), request.position(vocab))))
            if contested:
                put_in_doubt(request, row, 1 if scaled else unit, drafts[j])
            if form:
                lean = leaning(request, j) if contested else 0
                draft_rows[j] = draft_row(request, row * (unit if scaled else 1), unit, drafts[j], form, lean)
        seed, length = request.noise_key()
        return {
            "logits": [request.maybe_flagged(row, 0.4 / max(request.rows, 2)) for row in rows],
            "drafts": request.spoiled(drafts, vocab, "negative_drafts") if request.chance(0.5) else drafts,
            "temperature": temperature,
            "seeds": seed,
            "seq_lens": length,
            **optional(num_acceptable=request.count(width)),
            **({form: draft_rows} if form else {}),
        }

    args = batch.pack(values, logits=vocab, drafts=width) | batch.rows() | block
    return args | ({"scaled_logits": True} if scaled else {})


def maybe_block(batch: Batch, form: str | None) -> Args:
    return {"block": True} if form and batch.chance(0.5, "block") else {}


def put_in_doubt(request: Request, row: Row, unit: float, draft: int) -> None:
    """A block differs from rejection sampling only after a draft that is neither sure nor hopeless."""
    others = np.delete(row, draft)
    if len(others) and (top := others.max()) > -math.inf:
        row[draft] = top + unit * (np.log(np.exp((others - top) / unit).sum()) + request.choice((-1.5, -0.7, 0.1)))


def leaning(request: Request, j: int) -> float:
    """How much more the drafter likes draft j than the target does: first too much, then mostly too little."""
    return request.choice((3, 3, 1.5) if j == 0 else (-4, -4, -2, 2))


def draft_row(request: Request, target: Row, temperature: float, draft: int, form: str, lean: float = 0) -> Row:
    """A drafter that is the target, is near it, is unrelated, or is certain; or a near one that leans."""
    vocab, style = len(target), request.choice(("same", "near", "near", "near", "other", "other", "certain"))
    style = "near" if lean else style
    row = request.logits(vocab) if style == "other" else target.copy()
    if style == "near":
        row += request.bulk.normal(0, temperature, vocab)
    if style == "certain":
        row = np.where(np.arange(vocab) == draft, 0.0, -math.inf)
    elif lean:
        row[draft] += temperature * lean
    elif style != "same" and request.chance(0.7):
        row[draft] = row.max() + temperature * request.choice((-1, 0, 0, 2))
    if form == "draft_logits":
        return request.maybe_flagged(row)
    weights: Row = np.exp((row - row.max()) / temperature)
    weights /= weights.sum()
    if request.chance(0.06, "non_finite"):
        if request.chance(0.3):
            return weights * request.choice((0.5, 0.85, 0.95, 1.15))
        wrong = request.choice((math.nan, -0.5, -1e-3, 1.05, math.inf, -math.inf))
        weights[request.choice((draft, request.position(vocab), request.position(vocab)))] = wrong
    return weights


def require_within_rounding(args: Args, got: Results, expected: Results) -> None:
    require_possible_requests(args, got, expected, require_possible_walk)
