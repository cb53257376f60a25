"""Checks prompts and settings against a model and its tokenizer, and makes requests of them."""

import functools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import torch

from torch_specops.decoding._checks import blaming, require_int
from torch_specops.decoding.completion import Completion
from torch_specops.decoding.generation_config import end_ids
from torch_specops.decoding.language import Language, source_text
from torch_specops.decoding.request import Request, Rules
from torch_specops.decoding.settings import Settings
from torch_specops.decoding.thinking import Thinking
from torch_specops.decoding.vocab import Vocab
from torch_specops.limits import MAX_MARKER
from torch_specops.reference.apply_thinking_budget import end_of_first

# Beam scores are fp32, and are divided by a power of the length. This leaves room for the sum of the logprobs.
_MAX_LENGTH_POWER = 1e32
_SEED_STRIDE = 0x9E3779B97F4A7C15


class Resolver:
    """Each settings object, bad word and grammar is worked on once, however many prompts share it."""

    def __init__(self, model: Any, vocab: Vocab, vocab_size: int, context: int) -> None:
        self._vocab, self._vocab_size, self._context = vocab, vocab_size, context
        self._end_ids = end_ids(getattr(model, "generation_config", None)) or end_ids(vocab.tokenizer)
        self._spellings = functools.cache(vocab.spellings)
        self._language = functools.cache(
            lambda kind, text, ends: Language(kind, text, vocab.token_bytes, vocab_size, ends)
        )

    def requests(
        self, prompts: Sequence[Sequence[int]], settings: Sequence[Settings], names: Sequence[str]
    ) -> list[Request]:
        rules: dict[int, Rules] = {}
        requests = []
        for prompt, own, name, seed in zip(prompts, settings, names, _seeds(settings), strict=True):
            prompt = self._prompt(name, prompt)
            max_tokens = min(own.max_tokens, self._context - len(prompt))
            with blaming(name):
                _check_length_penalty(own.length_penalty, max_tokens)
                if id(own) not in rules:
                    rules[id(own)] = self._rules(own)
            markers = rules[id(own)].markers
            thinking = Thinking.of(prompt, markers[0], markers[1], self._vocab) if markers else None
            for sample, drawn in enumerate(sample_seeds(seed, own.n), 1):
                who, result = f"{name}, sample {sample}" if own.n > 1 else name, Completion(prompt_token_ids=[*prompt])
                requests.append(Request(who, rules[id(own)], drawn, max_tokens, thinking, self._vocab, result, sample))
        if unused := sorted({name for each in rules.values() for name in each.settings.without_effect()}):
            verb = "has" if len(unused) == 1 else "have"
            message = f"{' and '.join(unused)} {verb} no effect without a temperature: the default of 0 is greedy"
            warnings.warn(message, stacklevel=4)
        return requests

    def _prompt(self, name: str, token_ids: Sequence[int]) -> list[int]:
        if len(token_ids) == 0:
            raise ValueError(f"{name} is empty: it has no tokens")
        if len(token_ids) >= self._context:
            raise ValueError(
                f"{name} is too long: it has {len(token_ids)} tokens, "
                f"and the model's context holds {self._context} with the output"
            )
        return self._known(name, token_ids)

    def _rules(self, settings: Settings) -> Rules:
        self._known("logit_bias", list(settings.logit_bias))
        self._known("allowed_ids", settings.allowed_ids or ())
        # As a stop id, a special token can end a grammar, and `min_tokens` bans it.
        named = [self._vocab.special[string] for string in settings.stop if string in self._vocab.special]
        stop_ids = self._known(
            "stop_ids", [*(self._end_ids if settings.stop_ids is None else settings.stop_ids), *named]
        )
        bad_words = [self._known("bad_words", form) for word in settings.bad_words for form in self._forms(word)]
        markers = list(map(self._marker, settings.markers))
        if markers and end_of_first(markers[0], markers[1], 0) is not None:
            raise ValueError("the start marker of thinking must not be or hold its end marker")
        language = None
        if settings.grammar is not None:
            kind, source = settings.grammar
            language = self._language(kind, source_text(kind, source), tuple(stop_ids))
        return Rules(settings, stop_ids, bad_words, markers, language)

    def _forms(self, word: str | Sequence[int]) -> Sequence[Sequence[int]]:
        if not isinstance(word, str):
            return [word]
        forms = [form for space in ("", " ") for form in self._spellings(space + word.lstrip(" "))]
        if not forms:
            raise ValueError(f"this tokenizer cannot spell the bad word {word!r}")
        return forms

    def _marker(self, marker: str | Sequence[int]) -> list[int]:
        forms = self._spellings(marker) if isinstance(marker, str) else [marker]
        if not forms:
            raise ValueError(f"this tokenizer cannot spell the thinking marker {marker!r}")
        if len(forms[0]) > MAX_MARKER:
            raise ValueError(f"a thinking marker may have {MAX_MARKER} tokens, got {len(forms[0])}")
        return self._known("thinking_markers", forms[0])

    def _known(self, name: str, token_ids: Sequence[Any]) -> list[int]:
        for token in token_ids:
            require_int(f"a token id in {name}", token, 0, self._vocab_size - 1)
        return list(map(int, token_ids))


def sample_seeds(seed: int, count: int) -> list[int]:
    """A prompt's first sample keeps the seed, and the others are far from it and from its neighbours' samples."""
    return [(seed + sample * _SEED_STRIDE + 2**63) % 2**64 - 2**63 for sample in range(count)]


def _seeds(settings: Sequence[Settings]) -> list[int]:
    count = len(settings)
    # Greedy and seeded decoding leave the global generator as it was.
    unseeded = any(own.temperature and own.seed is None for own in settings)
    seeds = torch.randint(2**63 - 1, (count,)).tolist() if unseeded else [0] * count
    for index, own in enumerate(settings):
        if isinstance(own.seed, Sequence):
            if len(own.seed) != count:
                raise ValueError(f"there are {len(own.seed)} seeds for {count} prompts")
            seeds[index] = int(own.seed[index])
        elif own.seed is not None:
            seeds[index] = int(own.seed)
    return seeds


def _check_length_penalty(length_penalty: float, max_tokens: int) -> None:
    limit = math.floor(10 * math.log(_MAX_LENGTH_POWER, max(max_tokens, 2))) / 10
    if abs(length_penalty) > limit:
        raise ValueError(
            f"with up to {max_tokens} new tokens, length_penalty must be between {-limit} and {limit} "
            f"for the scores to fit fp32, got {length_penalty}"
        )
