"""One decoding step from logits to kept tokens, and token-by-token decoding built on it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from torch_specops.packing import pack_bad_words, pack_stop_strings, pack_token_ids
from torch_specops.testing.calls import Args, parameters_of
from torch_specops.testing.engine.world import Model, Outcome, Request
from torch_specops.testing.subject import Results

Ops = Callable[[str, Args], Results]

# The optional keywords that the engine passes, to each op that has them.
KEYWORDS = (
    *("slots", "num_prompt_rows", "num_acceptable", "num_tokens", "prompt", "top_k", "top_p", "min_p"),
    *("repetition", "frequency", "presence", "stop_bytes", "stop_lengths", "vocab_bytes", "vocab_offsets"),
    *("tokens", "lengths"),
)


def call(ops: Ops, op: str, values: Args, **more: Any) -> Results:
    """Run an op on those of the values that it takes."""
    values = values | more
    names = (*parameters_of(op, keywords=False), *parameters_of(op, keywords=True))
    return ops(op, {name: values[name] for name in names if name in values})


def settings_of(model: Model, requests: Sequence[Request]) -> Args:
    """The per-request tensors of a batch."""
    bias_ids = pack_token_ids([[*request.bias, *[model.vocab] * (2 - len(request.bias))] for request in requests])
    return {
        **{name: torch.tensor([request.numbers[name] for request in requests]) for name in requests[0].numbers},
        **pack_stop_strings([request.stop_strings for request in requests])._asdict(),
        **pack_bad_words([request.bad_words for request in requests])._asdict(),
        **model.table,
        "stop_ids": pack_token_ids([request.stop_ids for request in requests]),
        "allowed_ids": pack_token_ids([request.allowed for request in requests]),
        "bias_ids": bias_ids,
        "bias": torch.tensor([[*request.bias.values(), 0.0, 0.0][:2] for request in requests]),
    }


def masks_of(model: Model, rows: Sequence[list[int] | None]) -> torch.Tensor:
    """A bitmask from each row's allowed tokens. None allows all."""
    numbers = [-1 if tokens is None else sum(1 << token for token in tokens) for tokens in rows]
    words = [[number >> shift & 2**32 - 1 for shift in range(0, model.vocab, 32)] for number in numbers]
    return torch.tensor(words, dtype=torch.int64).reshape(len(rows), -(-model.vocab // 32)).int()


def sample(ops: Ops, values: Args) -> Results:
    """The logits ops in their proper order, then verification and the stop rules."""
    for op, more in (
        ("apply_grammar_bitmask_", {}),
        ("apply_allowed_tokens_", {"token_ids": values["allowed_ids"]}),
        ("apply_logit_bias_", {"token_ids": values["bias_ids"]}),
        ("apply_bad_words_", {}),
        ("apply_penalties_", {}),
        ("apply_min_tokens_", {}),
        ("apply_top_k_top_p_", {}),
    ):
        values = values | call(ops, op, values | more)
    verified = call(ops, "verify_drafts", values)
    return verified | call(ops, "check_stop", values | verified)


def record(outcome: Outcome, results: Results, request: int) -> None:
    outcome.tokens += results["new_tokens"][request, : int(results["num_kept"][request])].tolist()
    status, reason, *details = (int(results[name][request]) for name in ("status", "reason", "stop_index", "overshoot"))
    if status or reason:
        # A row that is flagged after the stopping token belongs to no output.
        outcome.ending = (0 if reason else status, reason, *details)


def decode_plainly(ops: Ops, model: Model, request: Request) -> Outcome:
    """The request alone, one token a step: no drafts, no slots and no prompt rows."""
    outcome, settings = Outcome(), settings_of(model, [request])
    for _ in range(int(request.numbers["max_tokens"])):
        history = request.prompt + outcome.tokens
        values = settings | {
            "logits": model.logits(history)[None].clone(),
            "cu_rows": torch.tensor([0, 1]),
            "drafts": torch.empty(1, 0, dtype=torch.int64),
            "tokens": torch.tensor([history]),
            "lengths": torch.tensor([len(history)]),
            "seq_lens": torch.tensor([len(history)]),
            "prompt_lengths": torch.tensor([len(request.prompt)]),
            "num_generated": torch.tensor([len(outcome.tokens)]),
            "bitmask": masks_of(model, [request.grammar_allows(outcome.tokens)]),
            "mask_starts": torch.tensor([0]),
        }
        record(outcome, sample(ops, values), 0)
        if outcome.ending:
            break
    return outcome
