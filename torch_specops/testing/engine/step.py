"""The ways to make one decoding step, and token-by-token decoding."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from torch_specops.packing import pack_bad_words, pack_stop_strings, pack_token_ids
from torch_specops.testing.calls import Args
from torch_specops.testing.engine.world import Model, Outcome, Request
from torch_specops.testing.separate_ops import Ops, call, sample
from torch_specops.testing.subject import Results

# The optional keywords that every step passes, to each op that has them.
KEYWORDS = (
    *("slots", "num_prompt_rows", "num_acceptable", "num_tokens", "prompt", "top_k", "top_p", "min_p"),
    *("repetition", "frequency", "presence", "stop_bytes", "stop_lengths", "vocab_bytes", "vocab_offsets"),
    *("tokens", "lengths", "bias_ids", "bias", "word_tokens", "word_offsets", "allowed_ids", "bitmask", "mask_starts"),
    *("top_n", "thinking_budget", "turn_starts", "start_marker", "end_marker", "forced_ending"),
)


class Mode(NamedTuple):
    """Whether a step's drafts are a tree, whether it is one op, and which further part of the engine works in it."""

    tree: bool = False
    fused: bool = False
    part: str = ""

    def run(self, ops: Ops, values: Args) -> Results:
        return call(ops, "decode_step_", values) if self.fused else sample(ops, values)


def settings_of(model: Model, requests: Sequence[Request]) -> Args:
    """The per-request tensors of a batch."""
    bias_ids = pack_token_ids([[*request.bias, *[model.vocab] * (2 - len(request.bias))] for request in requests])
    return {
        **{name: torch.tensor([request.numbers[name] for request in requests]) for name in requests[0].numbers},
        **pack_stop_strings([request.stop_strings for request in requests])._asdict(),
        **pack_bad_words([request.bad_words for request in requests])._asdict(),
        **{name: pack_token_ids([request.markers[name] for request in requests]) for name in requests[0].markers},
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


def record(outcome: Outcome, results: Results, request: int) -> None:
    outcome.tokens += results["new_tokens"][request, : int(results["num_kept"][request])].tolist()
    status, reason, *details = (int(results[name][request]) for name in ("status", "reason", "stop_index", "overshoot"))
    if status or reason:
        # A row that is flagged after the stopping token belongs to no output.
        outcome.ending = (0 if reason else status, reason, *details)


def decode_plainly(ops: Ops, model: Model, request: Request, mode: Mode) -> Outcome:
    """The request alone, one token a step: no drafts, no slots and no prompt rows."""
    outcome, settings = Outcome(), settings_of(model, [request])
    for _ in range(int(request.numbers["max_tokens"])):
        history = request.prompt + outcome.tokens
        values = settings | {
            "logits": model.logits(history)[None].clone(),
            "cu_rows": torch.tensor([0, 1]),
            "drafts": torch.empty(1, 0, dtype=torch.int64),
            "tokens": torch.tensor([[*history, 0]]),
            "lengths": torch.tensor([len(history)]),
            "seq_lens": torch.tensor([len(history)]),
            "prompt_lengths": torch.tensor([len(request.prompt)]),
            "turn_starts": torch.tensor([request.turn_start]),
            "num_generated": torch.tensor([len(outcome.tokens)]),
            "bitmask": masks_of(model, [request.grammar_allows(outcome.tokens)]),
            "mask_starts": torch.tensor([0]),
        }
        record(outcome, mode.run(ops, values | ({"parents": values["drafts"]} if mode.tree else {})), 0)
        if outcome.ending:
            break
    return outcome
