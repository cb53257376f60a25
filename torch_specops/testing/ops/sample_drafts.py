import math

import torch

from torch_specops.limits import MAX_DRAFTS
from torch_specops.reference.sample_drafts import spread
from torch_specops.testing.calls import Args, live_requests, used_rows
from torch_specops.testing.rounding_draws import ROUNDING, possible_logprobs, sum_error
from torch_specops.testing.strategies import Batch, Padding, Request
from torch_specops.testing.subject import Results, differs, require_none


def strategy(batch: Batch) -> Args:
    vocab, _ = batch.vocab_and_rows(most_drafts=3)
    if batch.chance(0.3, "with_distribution"):
        options: Args = {"with_distribution": True}
    else:
        options = {"num_children": max(batch.width(40), 1)} if batch.chance(0.8, "num_children") else {}
        if batch.chance(0.4, "logit_error"):
            options["logit_error"] = batch.pick((0.7, 0.05, 20.0))
    if "target_vocab" not in batch.lacks and batch.uses("vocab_ids", 0.4):
        target_vocab = vocab + batch.pick((2, 0, 3 * vocab, 700))
        ids = sorted(batch.shared.sample(range(target_vocab), vocab))
        # Often the first ids are all there, as the commonest tokens are, and the last blocks have none.
        dense = batch.shared.choice((0, 0, vocab // 2, vocab))
        options |= {"vocab_ids": torch.tensor([*range(dense), *ids[dense:]]), "target_vocab": target_vocab}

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


def require_within_rounding(args: Args, got: Results, expected: Results) -> None:
    """A row that has children may have them in another order; the logprobs must be those of these very tokens."""
    args = args | {"logits": spread(args["logits"], args.get("vocab_ids"), args.get("target_vocab"))}
    wrong = {name: differs(value, expected[name]) for name, value in got.items()}
    for request in live_requests(args):
        for row in used_rows(args)[request]:
            children, logprobs = got["children"][row], got["child_logprobs"][row]
            if expected["children"][row, 0] < 0 or not any(each[row].any() for each in wrong.values()):
                continue
            if (possible := possible_logprobs(args, request, row, children.tolist())) is not None:
                low, high = (each.float().where(children >= 0, -math.inf) for each in possible)
                exact = logprobs.clamp(low, high).where(~logprobs.isnan(), low)
                close = (logprobs - exact).abs() <= sum_error(args["logits"].shape[1]) + 8 * ROUNDING * exact.abs()
                wrong["children"][row] = False
                wrong["child_logprobs"][row] = differs(logprobs, exact) & ~(close & exact.isfinite())
    for name, value in got.items():
        require_none(wrong[name], name, value, expected[name])


def mark_padding(args: Args, masks: Padding) -> None:
    masks["logits"][args["depths"] < 0] = True
