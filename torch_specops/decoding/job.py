"""One call of `generate` with its prompts and settings resolved to token ids and tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_specops.backends import backend_for
from torch_specops.decoding._checks import require_int
from torch_specops.decoding.architecture import Architecture
from torch_specops.decoding.batch import Batch
from torch_specops.decoding.completion import Completion, Hypothesis
from torch_specops.decoding.grammar import Grammars, JsonSchema
from torch_specops.decoding.settings import Settings
from torch_specops.enums import Status, StopReason
from torch_specops.packing import pack_bad_words, pack_stop_strings, pack_token_ids, pack_vocab


class Job:
    """Checks the request against the model. `token_bytes` is needed for text, stop strings and a schema."""

    def __init__(
        self, model: Any, prompts: Sequence[Sequence[int]], settings: Settings, token_bytes: Sequence[bytes] = ()
    ) -> None:
        self.architecture = Architecture(model)
        backend_for(model.device.type)
        self.model, self.settings, self.token_bytes = model, settings, token_bytes
        self.device: torch.device = model.device
        self.context = self.architecture.context
        self.vocab_size = self.architecture.vocab_size
        self.stop_ids = self._known("stop_ids", settings.stop_ids or ())
        self.bad_words = [self._known("bad_words", word) for word in settings.bad_words]
        self._known("logit_bias", list(settings.logit_bias))
        self._known("allowed_ids", settings.allowed_ids or ())
        self.completions = [Completion(prompt_token_ids=self._prompt(*numbered)) for numbered in enumerate(prompts, 1)]
        self.max_tokens = [min(settings.max_tokens, self.context - len(prompt)) for prompt in prompts]
        self.seeds = self._seeds(len(prompts))
        self.vocab = pack_vocab(token_bytes, device=self.device) if settings.stop else None
        self._schema = None
        if settings.json_schema is not None:
            self._schema = JsonSchema(settings.json_schema, token_bytes, self.vocab_size, self.stop_ids)

    def grammars(self, count: int) -> Grammars | None:
        return None if self._schema is None else Grammars(self._schema.grammar, count)

    def ints(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self.device)

    def batch(self, ids: Sequence[int]) -> Batch:
        """These requests before their first step."""
        settings, count, device = self.settings, len(ids), self.device
        prompts = [self.completions[index].prompt_token_ids for index in ids]
        lengths, max_tokens = [len(prompt) for prompt in prompts], [self.max_tokens[index] for index in ids]
        tokens = torch.empty(count, max(map(sum, zip(lengths, max_tokens, strict=True))), dtype=torch.int32)
        tokens[:, : max(lengths)] = pack_token_ids(prompts)

        def floats(value: float | list[float]) -> Tensor:
            return torch.tensor([value] * count, dtype=torch.float32, device=device)

        def id_rows(token_ids: Sequence[int]) -> Tensor:
            return pack_token_ids([token_ids] * count, device=device)

        controls: dict[str, Tensor] = {}
        for name in ("top_p", "min_p", "repetition_penalty", "frequency_penalty", "presence_penalty"):
            if getattr(settings, name) != getattr(Settings, name):
                controls[name] = floats(getattr(settings, name))
        if settings.top_k:
            controls["top_k"] = self.ints([min(settings.top_k, self.vocab_size)] * count)
        if settings.stop:
            controls |= pack_stop_strings([settings.stop] * count, device=device)._asdict()
        if self.bad_words:
            controls |= pack_bad_words([self.bad_words] * count, device=device)._asdict()
        if settings.logit_bias:
            controls["bias_ids"] = id_rows(list(settings.logit_bias))
            controls["bias"] = floats(list(settings.logit_bias.values()))
        if settings.allowed_ids is not None:
            controls["allowed_ids"] = id_rows(settings.allowed_ids)
        return Batch(
            ids=self.ints(ids),
            tokens=tokens.to(device),
            lengths=self.ints(lengths),
            prompt_lengths=self.ints(lengths),
            min_tokens=self.ints([min(settings.min_tokens, self.context)] * count),
            max_tokens=self.ints(max_tokens),
            stop_ids=id_rows(self.stop_ids),
            temperature=floats(settings.temperature),
            seeds=torch.tensor([self.seeds[index] for index in ids], device=device),
            **controls,
        )

    def finish(self, hypothesis: Hypothesis, reason: int, stop_index: int, overshoot: int) -> None:
        """Fill in the text and why it ended, from the results of `check_stop`."""
        shown = hypothesis.token_ids[:-1] if reason == StopReason.STOP_ID else hypothesis.token_ids
        text = b"".join(self.token_bytes[token] for token in shown if token < len(self.token_bytes))
        if reason == StopReason.STOP_ID:
            hypothesis.stopped_by = self.stop_ids[stop_index]
        elif reason == StopReason.STOP_STRING:
            hypothesis.stopped_by = string = self.settings.stop[stop_index]
            text = text[: -overshoot - len(string.encode())]
        hypothesis.text = text.decode(errors="replace")
        hypothesis.finish_reason = "length" if reason == StopReason.LENGTH else "stop"
        if self._schema is not None and reason == StopReason.STOP_ID:
            self._schema.check(hypothesis.text)

    def _known(self, name: str, token_ids: Sequence[Any]) -> list[int]:
        for token in token_ids:
            require_int(f"a token id in {name}", token, 0, self.vocab_size - 1)
        return list(map(int, token_ids))

    def _prompt(self, number: int, token_ids: Sequence[int]) -> list[int]:
        if len(token_ids) == 0:
            raise ValueError(f"prompt {number} is empty")
        if len(token_ids) >= self.context:
            raise ValueError(
                f"prompt {number} is too long: it has {len(token_ids)} tokens, "
                f"and the model's context holds {self.context} with the output"
            )
        return self._known(f"prompt {number}", token_ids)

    def _seeds(self, count: int) -> list[int]:
        seed = self.settings.seed
        if seed is None:
            # Greedy decoding leaves the global generator as it was.
            return torch.randint(2**63 - 1, (count,)).tolist() if self.settings.temperature else [0] * count
        seeds = list(seed) if isinstance(seed, Sequence) else [seed] * count
        if len(seeds) != count:
            raise ValueError(f"there are {len(seeds)} seeds for {count} prompts")
        return seeds


def dead_end(index: int, status: int) -> ValueError:
    """The error for a request whose logits could not be sampled."""
    if status == Status.NOT_FINITE:
        return ValueError(f"prompt {index + 1} cannot go on: its logits hold NaN or infinity")
    return ValueError(f"prompt {index + 1} cannot go on: the schema and the bans together leave no token")
