import torch
from torch import Tensor

from torch_specops.testing.rounding_draws import ROUNDING
from torch_specops.testing.strategies import Args, Batch, Request, Scale
from torch_specops.testing.subject import Results, differs, expected_of, require_none


def history_width(batch: Batch) -> int:
    size = batch.size()
    return size // 8 + 1 if batch.scale is Scale.LARGE else size


def context_of(request: Request, vocab: int, width: int, num_drafts: int) -> Args:
    """A history and drafts over one small alphabet, with rarer tokens at chosen places."""
    alphabet = request.alphabet(vocab)
    history = request.sequence(alphabet, request.count(width))
    for _ in range(request.choice((0, 2, 6, 40)) if len(history) > 6 else 0):
        history[request.position(len(history))] = request.position(vocab)
    if history and request.chance(0.15, "out_of_vocabulary"):
        history[request.position(len(history))] = vocab + request.choice((0, 1, 2**16))
    drafts = request.sequence([*alphabet, request.position(vocab)], num_drafts)
    return {
        "logits": request.logits_rows(vocab),
        "tokens": history,
        "lengths": len(history),
        "prompt_lengths": request.choice((0, request.count(len(history)), request.position(len(history) + 1))),
        "drafts": request.spoiled(drafts, vocab, "negative_drafts"),
    }


def penalties(request: Request) -> Args:
    return {
        "repetition": request.choice((1.0, 2.0, 1.1, 1.3, 0.5)),
        "frequency": request.choice((0.0, 1.0, 0.5, 0.1, -0.3)),
        "presence": request.choice((0.0, 2.0, 0.25, 0.7, -1.5)),
    }


def strategy(batch: Batch) -> Args:
    vocab, num_drafts = batch.vocab_and_rows()
    width, optional = history_width(batch), batch.optional("repetition", "frequency", "presence", probability=0.75)

    def values(request: Request) -> Args:
        return context_of(request, vocab, width, num_drafts) | optional(**penalties(request))

    return batch.pack(values, logits=vocab, tokens=width, drafts=num_drafts) | batch.rows() | batch.trees(num_drafts)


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


def require_within_rounding(args: Args, got: Results, expected: Results) -> None:
    low, high = penalty_bounds(args)
    possible = (low <= got["logits"]) & (got["logits"] <= high)
    require_none(differs(got["logits"], expected["logits"]) & ~possible, "logits", got["logits"], expected["logits"])
