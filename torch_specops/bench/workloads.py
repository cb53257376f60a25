"""A typical call of each op, and the least memory traffic that the call needs."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from torch_specops.bench.data import SyntheticData
from torch_specops.bench.timing import Contender, time_interleaved
from torch_specops.packing import pack_bad_words, pack_stop_strings, pack_vocab


@dataclass
class Workload:
    op: str
    args: dict[str, Any]
    """The op's arguments by name."""
    reads: str | None = None
    """The argument whose reading is the floor."""
    fills: str | None = None
    """The argument whose filling is the floor."""
    _saved: dict[str, Tensor] = field(default_factory=dict, repr=False)

    def to(self, device: torch.device | str, dtype: torch.dtype) -> "Workload":
        """The same call on `device`, with its logits in `dtype`."""

        def move(name: str, value: Any) -> Any:
            if isinstance(value, list):
                return [item.to(device) for item in value]
            if not isinstance(value, Tensor):
                return value
            return value.to(device, dtype if name in ("logits", "logprobs") else value.dtype, copy=True)

        return Workload(self.op, {name: move(name, value) for name, value in self.args.items()}, self.reads, self.fills)

    def ours(self) -> Contender:
        overload = getattr(torch.ops.specops, self.op).default
        arguments = overload._schema.arguments
        self._saved = self._saved or {a.name: self.args[a.name].clone() for a in arguments if a.is_write}
        positional = [self.args[a.name] for a in arguments if not a.kwarg_only]
        keywords = {a.name: self.args[a.name] for a in arguments if a.kwarg_only and a.name in self.args}
        return Contender(lambda: overload(*positional, **keywords), self.reset)

    def floor(self) -> Contender | None:
        if self.fills:
            written = self.args[self.fills]
            return Contender(lambda: written.fill_(-math.inf), self.reset)
        if self.reads:
            return Contender(_fastest_read(self.args[self.reads]), self.reset)
        return None

    def reset(self) -> None:
        for name, saved in self._saved.items():
            self.args[name].copy_(saved)


def _fastest_read(tensor: Tensor) -> Callable[[], object]:
    """A reduction over the raw words, which converts nothing. Which one is faster depends on the size."""
    raw = tensor.flatten().view(torch.uint8)
    words = raw[: raw.numel() // 4 * 4].view(torch.int32)
    reads = {"max": Contender(words.amax), "sum": Contender(words.view(torch.float32).sum)}
    times = time_interleaved(reads, tensor.device, seconds=0)
    return reads[min(reads, key=lambda name: statistics.median(times[name]))].run


def _each(batch: int, value: float) -> Tensor:
    return torch.full((batch,), value, dtype=torch.int32 if isinstance(value, int) else torch.float32)


def _ids(data: SyntheticData, batch: int, count: int) -> Tensor:
    """Distinct ids in each row, spread over the vocabulary."""
    count = min(count, data.vocab // 2)
    return (torch.arange(count) * (data.vocab // count) + torch.arange(batch)[:, None] % 2).int()


def _cu_rows(batch: int, rows_each: int) -> Tensor:
    return torch.arange(batch + 1, dtype=torch.int32) * rows_each


def _rows(data: SyntheticData, batch: int) -> dict[str, Tensor]:
    return {"logits": data.logits(batch * (data.num_drafts + 1)), "cu_rows": _cu_rows(batch, data.num_drafts + 1)}


def _history(data: SyntheticData, batch: int, room: int = 0) -> dict[str, Tensor]:
    return {"tokens": data.history(batch), "lengths": _each(batch, data.history_length - room)}


def _context(data: SyntheticData, batch: int) -> dict[str, Tensor]:
    history = _history(data, batch)
    drafts = history["tokens"][:, : data.num_drafts].contiguous()
    return {**_rows(data, batch), **history, "prompt_lengths": history["lengths"] // 2, "drafts": drafts}


def _new_tokens(data: SyntheticData, batch: int) -> dict[str, Tensor]:
    new_tokens = data.history(batch)[:, : data.num_drafts + 1].contiguous()
    return {"new_tokens": new_tokens, "num_new": _each(batch, data.num_drafts + 1)}


def _masks(data: SyntheticData, batch: int) -> dict[str, Tensor]:
    rows_each = data.num_drafts + 1
    return {"bitmask": data.bitmask(batch * rows_each), "mask_starts": _cu_rows(batch, rows_each)[:-1]}


def _stops(data: SyntheticData, batch: int) -> dict[str, Tensor]:
    return {"num_generated": _each(batch, 4), "min_tokens": _each(batch, 100), "stop_ids": _ids(data, batch, 2) + 1}


def _stop_rules(data: SyntheticData, batch: int, beams: int = 1) -> dict[str, Tensor]:
    return {
        **_stops(data, batch),
        "min_tokens": _each(batch, 0),
        "max_tokens": _each(batch, 1000),
        **pack_stop_strings([["\n\nUser:", "</answer>"]] * batch)._asdict(),
        **pack_vocab([b" %x" % token for token in range(data.vocab)])._asdict(),
        **_history(data, batch * beams),
    }


def ngram_propose(data: SyntheticData, batch: int) -> Workload:
    args = {**_history(data, batch), "min_n": 2, "max_n": 4, "k": data.num_drafts}
    return Workload("ngram_propose", args, reads="tokens")


def append_tokens(data: SyntheticData, batch: int) -> Workload:
    return Workload("append_tokens_", {**_history(data, batch, data.num_drafts + 1), **_new_tokens(data, batch)})


def apply_grammar_bitmask(data: SyntheticData, batch: int) -> Workload:
    return Workload("apply_grammar_bitmask_", {**_rows(data, batch), **_masks(data, batch)}, fills="logits")


def grammar_reject_drafts(data: SyntheticData, batch: int) -> Workload:
    drafts = _ids(data, batch, data.num_drafts)
    return Workload("grammar_reject_drafts", {"drafts": drafts, "grammar_drafts": drafts, **_masks(data, batch)})


def grammar_invalid_drafts(data: SyntheticData, batch: int) -> Workload:
    rows_each = data.num_drafts + 1
    args = {"cu_rows": _cu_rows(batch, rows_each), "num_acceptable": _each(batch, 2), "num_rows": batch * rows_each}
    return Workload("grammar_invalid_drafts", args)


def apply_min_tokens(data: SyntheticData, batch: int) -> Workload:
    return Workload("apply_min_tokens_", {**_rows(data, batch), **_stops(data, batch)})


def apply_top_p(data: SyntheticData, batch: int) -> Workload:
    args = {**_rows(data, batch), "temperature": _each(batch, 0.8), "top_p": _each(batch, 0.95)}
    return Workload("apply_top_k_top_p_", args, reads="logits")


def apply_top_k_top_p(data: SyntheticData, batch: int) -> Workload:
    workload = apply_top_p(data, batch)
    workload.args["top_k"] = _each(batch, 50)
    return workload


def _verify(data: SyntheticData, batch: int, temperature: float) -> Workload:
    """Every draft is accepted, so that every row is read."""
    args = {
        **_rows(data, batch),
        "drafts": torch.zeros(batch, data.num_drafts, dtype=torch.int32),
        "temperature": _each(batch, temperature),
        "seeds": torch.arange(batch),
        "seq_lens": _each(batch, 100),
    }
    return Workload("verify_drafts", args, reads="logits")


def accept_all_drafts(workload: Workload) -> None:
    """Set a verify_drafts workload's drafts to the tokens that it emits, on its device and in its dtype."""
    drafts = workload.args["drafts"]
    for j in range(drafts.shape[1]):
        drafts[:, j] = torch.ops.specops.verify_drafts(**workload.args)[0][:, j]


def check_stop(data: SyntheticData, batch: int) -> Workload:
    return Workload("check_stop", {**_new_tokens(data, batch), **_stop_rules(data, batch)})


def spec_info_filter(data: SyntheticData, batch: int) -> Workload:
    """An EAGLE drafter's state, from which one request leaves."""
    hidden = min(4096, data.vocab)
    fields = [
        torch.rand(batch, 4),
        torch.zeros(batch, 4, dtype=torch.int64),
        _each(batch, 7),
        torch.ones(batch, hidden, dtype=torch.bfloat16),
        data.logits(batch),
        torch.zeros(batch, hidden // 2, dtype=torch.int32),
    ]
    ids = torch.arange(batch)
    return Workload("spec_info_filter", {"fields": fields, "have_ids": ids, "keep_ids": ids[min(1, batch - 1) :]})


def apply_penalties(data: SyntheticData, batch: int) -> Workload:
    penalties = {"repetition": _each(batch, 1.1), "frequency": _each(batch, 0.2), "presence": _each(batch, 0.2)}
    return Workload("apply_penalties_", {**_context(data, batch), **penalties})


def apply_bad_words(data: SyntheticData, batch: int) -> Workload:
    words = [[token % data.vocab for token in range(first, first + 1 + first % 3)] for first in range(32)]
    return Workload("apply_bad_words_", {**_context(data, batch), **pack_bad_words([words] * batch)._asdict()})


def apply_logit_bias(data: SyntheticData, batch: int) -> Workload:
    token_ids = _ids(data, batch, 100)
    bias = torch.ones(token_ids.shape)
    return Workload("apply_logit_bias_", {**_rows(data, batch), "token_ids": token_ids, "bias": bias})


def apply_allowed_tokens(data: SyntheticData, batch: int) -> Workload:
    args = {**_rows(data, batch), "token_ids": _ids(data, batch, 100)}
    return Workload("apply_allowed_tokens_", args, fills="logits")


def token_logprobs(data: SyntheticData, batch: int) -> Workload:
    rows = _rows(data, batch)
    args = {**rows, "token_ids": rows["logits"].argmax(1).view(batch, -1), "top_n": 5}
    return Workload("token_logprobs", args, reads="logits")


def beam_candidates(data: SyntheticData, batch: int) -> Workload:
    scores = {"logprobs": data.logits(4 * batch).log_softmax(1), "beam_scores": -torch.arange(4.0).repeat(batch, 1)}
    return Workload("beam_candidates", {**scores, **_stop_rules(data, batch, beams=4)}, reads="logprobs")


Builder = Callable[[SyntheticData, int, torch.device | str, torch.dtype], Workload]


def _placed(make: Callable[[SyntheticData, int], Workload]) -> Builder:
    def build(data: SyntheticData, batch: int, device: torch.device | str, dtype: torch.dtype) -> Workload:
        workload = make(data, batch).to(device, dtype)
        if workload.op == "verify_drafts":
            accept_all_drafts(workload)
        return workload

    return build


# Each builds a workload from (data, number of requests, device, the logits' dtype).
BUILDERS: dict[str, Builder] = {
    "ngram_propose": _placed(ngram_propose),
    "append_tokens_": _placed(append_tokens),
    "apply_grammar_bitmask_": _placed(apply_grammar_bitmask),
    "grammar_reject_drafts": _placed(grammar_reject_drafts),
    "grammar_invalid_drafts": _placed(grammar_invalid_drafts),
    "apply_min_tokens_": _placed(apply_min_tokens),
    "apply_top_k_top_p_, top-p": _placed(apply_top_p),
    "apply_top_k_top_p_, both": _placed(apply_top_k_top_p),
    "verify_drafts, greedy": _placed(lambda data, batch: _verify(data, batch, 0.0)),
    "verify_drafts, sampling": _placed(lambda data, batch: _verify(data, batch, 0.8)),
    "check_stop": _placed(check_stop),
    "spec_info_filter": _placed(spec_info_filter),
    "apply_penalties_": _placed(apply_penalties),
    "apply_bad_words_": _placed(apply_bad_words),
    "apply_logit_bias_": _placed(apply_logit_bias),
    "apply_allowed_tokens_": _placed(apply_allowed_tokens),
    "token_logprobs": _placed(token_logprobs),
    "beam_candidates": _placed(beam_candidates),
}
