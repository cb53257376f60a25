import torch
from torch import Tensor

from torch_specops.testing.calls import Args, used_rows
from torch_specops.testing.rounding_draws import ROUNDING, sum_error
from torch_specops.testing.strategies.batch import Batch
from torch_specops.testing.strategies.request import Request
from torch_specops.testing.subject import Results, differs, require_none


def strategy(batch: Batch) -> Args:
    vocab, _ = batch.vocab_and_rows(most_drafts=9)
    columns = max(max(request.rows for request in batch.requests) + batch.pick((0, 0, 1, -1)), 1)
    top_n, optional = batch.width(1024), batch.optional("num_tokens", "temperature")
    prompt = batch.has_prompt_rows and batch.chance(0.4, "prompt")

    def values(request: Request) -> Args:
        ids = [request.position(vocab) if request.chance(0.9) else request.negative() for _ in range(columns)]
        rows = request.logits_rows(vocab)
        if prompt:
            rows = [request.maybe_flagged(request.logits(vocab)) for _ in range(request.prompt_rows)] + rows
        more = optional(num_tokens=request.count(columns), temperature=request.temperature())
        return {"logits": rows, "token_ids": ids, **more}

    args = batch.pack(values, logits=vocab, token_ids=columns) | batch.rows() | {"top_n": top_n}
    if batch.uses("path", 0.4):
        args |= batch.pack(lambda request: {"path": _any_rows(request, columns, prompt)})
    return args | ({"prompt": True} if prompt else {})


def _any_rows(request: Request, count: int, prompt: bool) -> list[int]:
    """Rows in any order, with repeats and gaps, and a few that the request does not have."""
    rows = request.prompt_rows if prompt else request.rows
    missing = (request.negative(), rows, request.limit(rows + 1))
    return [request.randrange(rows) if rows and request.chance(0.85) else request.choice(missing) for _ in range(count)]


def require_within_rounding(args: Args, got: Results, expected: Results) -> None:
    """The normaliser carries the error of a sum over the row; ranks, ids and padding are exact."""
    normaliser_error = sum_error(args["logits"].shape[1])
    scored = {"token_logprobs": expected["ranks"] > 0, "top_logprobs": expected["top_ids"] >= 0}
    for name, value in got.items():
        wrong = differs(value, expected[name])
        if name in scored:
            close = (value - expected[name]).abs() <= normaliser_error + 4 * ROUNDING * expected[name].abs()
            wrong &= ~(close & scored[name] & expected[name].isfinite())
        require_none(wrong, name, value, expected[name])


def mark_padding(args: Args, masks: dict[str, Tensor]) -> None:
    places = args["path"] if "path" in args else torch.arange(args["token_ids"].shape[1])
    counts = torch.tensor([len(rows) for rows in used_rows(args)], dtype=torch.int64)
    masks["token_ids"] |= (places < 0) | (places >= counts[:, None])
