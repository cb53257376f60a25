"""Calls of the ops that work on a row's whole distribution."""

import math

import numpy as np
import torch

from torch_specops.limits import MAX_DRAFTS
from torch_specops.testing.calls import Args
from torch_specops.testing.strategies.batch import Batch
from torch_specops.testing.strategies.request import Request, Row


def apply_top_k_top_p_(batch: Batch) -> Args:
    vocab, _ = batch.vocab_and_rows(most_drafts=9)
    optional = batch.optional("top_k", "top_p", "min_p", probability=0.75)
    used = optional(top_k=0, top_p=0, min_p=0)

    def values(request: Request) -> Args:
        rows, temperature = request.logits_rows(vocab), request.temperature()
        return {"logits": rows, "temperature": temperature} | optional(
            **cuts_for(request, rows, vocab, temperature, used)
        )

    return batch.pack(values, logits=vocab) | batch.rows()


def cuts_for(request: Request, rows: list[Row], vocab: int, temperature: float, used: Args) -> Args:
    cuts = {
        "top_k": request.limit(request.choice((0, 0, -1, 1, 2, 3, 50, vocab, 1 + request.position(vocab))), 0.25),
        "top_p": request.choice((1.0, 1.0, 0.5, 0.9, 0.95, 0.999, 0.0, request.random(), request.random())),
        "min_p": request.choice((0.0, 0.0, 0.0, 0.05, 0.3, 1e-4, 1.0, request.random())),
    }
    if rows and temperature > 0.01 and np.isfinite(rows[0].max()) and request.chance(0.6):
        cuts |= _cuts_at_an_edge(request, rows[0], temperature, used)
    return cuts


def _cuts_at_an_edge(request: Request, row: Row, temperature: float, used: Args) -> Args:
    """Settings under which every cut bites, each on or just beside the value at which one more token would stay."""

    def beside(edge: float) -> float:
        return min(edge * (1 + request.choice((0.0, 2e-4, 2e-4, -2e-4, -2e-4))), 1.0)

    weights = np.exp((np.sort(row[row > -math.inf])[::-1] - row.max()) / temperature)
    cuts: Args = {"min_p": 0.0, "top_k": request.limit(0, 0.6)}
    for name in ("min_p", "top_k"):
        if name in used and request.chance(0.6):
            weights = weights[: max(len(weights) - 1 - request.position(len(weights)) // 2, 1)]
            cuts[name] = beside(weights[-1]) if name == "min_p" else len(weights)
    return cuts | {"top_p": beside(weights[: 1 + request.position(len(weights))].sum() / weights.sum())}


def logit_unit(temperature: float) -> float:
    """The gap between two logits that makes one e times as likely, or any clear gap where the best always wins."""
    return temperature if temperature > 0.01 else 1.0


def verify_drafts(batch: Batch) -> Args:
    choices = batch.choices
    vocab, width = batch.vocab_and_rows()
    form = next((name for name in ("draft_logits", "draft_probs") if choices.uses(name, 0.35)), None)
    scaled, optional = choices.chance(0.25, "scaled_logits"), batch.optional("num_acceptable")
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
    return {"block": True} if form and batch.choices.chance(0.5, "block") else {}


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


def sample_drafts(batch: Batch) -> Args:
    choices = batch.choices
    vocab, _ = batch.vocab_and_rows(most_drafts=3)
    if choices.chance(0.3, "with_distribution"):
        options: Args = {"with_distribution": True}
    else:
        options = {"num_children": max(choices.width(40), 1)} if choices.chance(0.8, "num_children") else {}

    def values(request: Request) -> Args:
        seed, length = request.noise_key()
        rows, temperature = request.logits_rows(vocab), request.temperature()
        return {"logits": rows, "temperature": temperature, "seeds": seed, "seq_lens": length}

    args = batch.pack(values, logits=vocab) | batch.rows()
    depths = [
        request.negative() if request.chance(0.1, "padding_rows") else request.choice((0, 1, 1, 2, 5, MAX_DRAFTS))
        for request in batch.requests
        for _ in range(request.rows)
    ]
    return args | options | {"depths": torch.tensor(depths, dtype=torch.int64)}


def token_logprobs(batch: Batch) -> Args:
    choices = batch.choices
    vocab, _ = batch.vocab_and_rows(most_drafts=9)
    columns = max(max(request.rows for request in batch.requests) + choices.pick((0, 0, 1, -1)), 1)
    top_n, optional = choices.width(1024), batch.optional("num_tokens")
    prompt = batch.has_prompt_rows and choices.chance(0.4, "prompt")

    def values(request: Request) -> Args:
        ids = [request.position(vocab) if request.chance(0.9) else request.negative() for _ in range(columns)]
        rows = request.logits_rows(vocab)
        if prompt:
            rows = [request.maybe_flagged(request.logits(vocab)) for _ in range(request.prompt_rows)] + rows
        return {"logits": rows, "token_ids": ids, **optional(num_tokens=request.count(columns))}

    args = batch.pack(values, logits=vocab, token_ids=columns) | batch.rows() | {"top_n": top_n}
    if choices.uses("path", 0.4):
        args |= batch.pack(lambda request: {"path": _any_rows(request, columns, prompt)})
    return args | ({"prompt": True} if prompt else {})


def _any_rows(request: Request, count: int, prompt: bool) -> list[int]:
    """Rows in any order, with repeats and gaps, and a few that the request does not have."""
    rows = request.prompt_rows if prompt else request.rows
    missing = (request.negative(), rows, request.limit(rows + 1))
    return [request.randrange(rows) if rows and request.chance(0.85) else request.choice(missing) for _ in range(count)]
