"""One call of `generate`: its requests, and the one place that turns them into a batch's tensors."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from torch_specops.backends import backend_for
from torch_specops.decoding.architecture import Architecture
from torch_specops.decoding.batch import Batch
from torch_specops.decoding.grammar import Cursor, Grammars
from torch_specops.decoding.request import Request
from torch_specops.decoding.resolve import Resolver
from torch_specops.decoding.settings import Settings
from torch_specops.decoding.thinking import Thinking
from torch_specops.decoding.tree_policy import TreePolicy
from torch_specops.decoding.vocab import Vocab
from torch_specops.packing import VocabTable, pack_bad_words, pack_stop_strings, pack_token_ids, pack_vocab


class Job:
    """Every prompt is checked here, before any is decoded. Without a tokenizer there are token ids, and no text."""

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        prompts: Sequence[Sequence[int]],
        settings: Sequence[Settings],
        names: Sequence[str],
    ) -> None:
        self.architecture = Architecture(model)
        self.architecture.check(settings)
        backend_for(model.device.type)
        self.model, self.vocab = model, Vocab(tokenizer)
        self.device: torch.device = model.device
        self.context, self.vocab_size = self.architecture.context, self.architecture.vocab_size
        self.requests = Resolver(model, self.vocab, self.vocab_size, self.context).requests(prompts, settings, names)
        self.completions = [request.completion for request in self.requests]
        # No other call shares its table, and a small one is quick to clear.
        self.default_drafts = TreePolicy(entries=2**14)

    def ints(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self.device)

    def stop_table(self, batch: Batch) -> VocabTable | None:
        return None if batch.stop_bytes is None else self._spelled

    def grammars(self, ids: Sequence[int], copies: int = 1) -> Grammars | None:
        """Where each of these requests starts in its grammar, once for each of its beams."""
        cursors = [_cursor(self.requests[index]) for index in ids for _ in range(copies)]
        return Grammars.of(cursors) if any(cursors) else None

    def batch(self, ids: Sequence[int]) -> Batch:
        """These requests before their first step. The histories have no room yet: the loops make it as they go."""
        requests = [self.requests[index] for index in ids]
        settings, lengths = [request.settings for request in requests], [request.length for request in requests]
        processors = self._processors(requests)
        return Batch(
            ids=self.ints(ids),
            tokens=self._id_rows([request.completion.prompt_token_ids for request in requests]),
            lengths=self.ints(lengths),
            prompt_lengths=self.ints(lengths),
            min_tokens=self.ints([min(own.min_tokens, self.context) for own in settings]),
            max_tokens=self.ints([request.max_tokens for request in requests]),
            stop_ids=self._id_rows([request.rules.stop_ids for request in requests]),
            temperature=self._floats([own.temperature for own in settings]),
            seeds=torch.tensor([request.seed for request in requests], device=self.device),
            **processors,
        )

    def _processors(self, requests: Sequence[Request]) -> dict[str, Tensor]:
        """The logits processors that any request uses. The others get values that change nothing."""
        settings = [request.settings for request in requests]
        processors: dict[str, Tensor] = {}
        for name in ("top_p", "min_p", "repetition_penalty", "frequency_penalty", "presence_penalty"):
            values = [getattr(own, name) for own in settings]
            if any(value != getattr(Settings, name) for value in values):
                processors[name] = self._floats(values)
        if any(own.top_k for own in settings):
            processors["top_k"] = self.ints([min(own.top_k, self.vocab_size) for own in settings])
        if any(own.stop for own in settings):
            processors |= pack_stop_strings([own.stop for own in settings], device=self.device)._asdict()
        if any(own.bad_words for own in settings):
            processors |= pack_bad_words(
                [request.rules.bad_words for request in requests], device=self.device
            )._asdict()
        if any(own.logit_bias for own in settings):
            processors["bias_ids"] = self._id_rows([list(own.logit_bias) for own in settings])
            biases = [self._floats(list(own.logit_bias.values())) for own in settings]
            processors["bias"] = pad_sequence(biases, batch_first=True)
        if any(own.allowed_ids for own in settings):
            processors["allowed_ids"] = self._id_rows([own.allowed_ids or () for own in settings])
        if any(own.thinking_budget is not None for own in settings):
            starts, ends, turn_starts, *_ = zip(
                *(each.thinking or Thinking([], [], 0) for each in requests), strict=True
            )
            budgets = [-1 if own.thinking_budget is None else own.thinking_budget for own in settings]
            processors |= {"thinking_budget": self.ints(budgets), "turn_starts": self.ints(turn_starts)}
            processors |= {"start_marker": self._id_rows(starts), "end_marker": self._id_rows(ends)}
        return processors

    @cached_property
    def _spelled(self) -> VocabTable:
        return pack_vocab(self.vocab.spelled_bytes(), device=self.device)

    def _floats(self, values: Sequence[float]) -> Tensor:
        return torch.tensor(list(map(float, values)), dtype=torch.float32, device=self.device)

    def _id_rows(self, rows: Sequence[Sequence[int]]) -> Tensor:
        return pack_token_ids(rows, device=self.device)


def _cursor(request: Request) -> Cursor | None:
    language, prompt = request.rules.language, request.completion.prompt_token_ids
    return Cursor(language.grammar, request.thinking, prompt) if language else None
