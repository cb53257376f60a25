"""What a caller can ask of `generate`, checked before any model runs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Number
from typing import Any

import torch

from torch_specops.beam_search import EarlyStopping, check_early_stopping
from torch_specops.decoding._checks import as_list, require_int, require_number, require_text
from torch_specops.decoding.drafter import DraftSource
from torch_specops.decoding.generation_config import FILTERS, recommended
from torch_specops.decoding.keywords import check_keywords_of
from torch_specops.decoding.language import KINDS
from torch_specops.limits import GREEDY_BELOW, MAX_BEAMS, MAX_DRAFTS, MAX_INT32, MAX_TOP_N
from torch_specops.packing import pack_stop_strings

_MAX_SAMPLES = 2**16
_FP32 = torch.finfo(torch.float32)
_NOT_WITH_BEAMS = ("temperature", *FILTERS, "n", "logprobs", "prompt_logprobs")
_ONLY_WITH_BEAMS = ("length_penalty", "early_stopping", "n_best")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The keywords of `generate`, for all prompts or for one. Any iterable or array may stand for a list."""

    max_tokens: int = 128
    """Also limited by the model's context."""
    min_tokens: int = 0
    stop: Sequence[str] = ()
    """Matched in the output, special tokens included."""
    stop_ids: Sequence[int] | None = None
    """Default: the model's end-of-sequence ids."""

    temperature: float = 0.0
    """0 is greedy."""
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    seed: int | Sequence[int] | None = None
    """One for all prompts or one for each. Default: one for each, from torch's global generator."""
    n: int = 1
    """Samples of each prompt, which are returned next to each other. The first is the one that it gets alone."""

    repetition_penalty: float = 1.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    bad_words: Sequence[str | Sequence[int]] = ()
    """Token sequences, or strings, which are banned as the tokenizer writes them, with and without a leading space."""
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    allowed_ids: Sequence[int] | None = None

    json_schema: Mapping[str, Any] | bool | str | None = None
    """A JSON schema, parsed or as text. This and the next three are grammars, of which one may be given."""
    regex: str | None = None
    """The whole output must match it."""
    choice: Sequence[str] | None = None
    ebnf: str | None = None
    """In xgrammar's dialect, with a rule named `root`."""

    thinking_budget: int | None = None
    """The end marker is forced once this many tokens have followed the start marker."""
    thinking_markers: Sequence[str | Sequence[int]] | None = None
    """`(start, end)`, by default `<think>` and `</think>`. With these or a budget, a grammar waits for thoughts."""

    logprobs: bool = False
    """Score the output on the model's own logits, before any logits processor or temperature."""
    processed_logprobs: bool = False
    """With `logprobs`: on the distribution that was sampled from instead. Greedy is unfiltered, at temperature 1."""
    prompt_logprobs: bool = False
    top_logprobs: int = 0
    """How many of the likeliest tokens to list with each score."""

    num_beams: int = 1
    length_penalty: float = 1.0
    early_stopping: EarlyStopping = False
    n_best: int = 1

    drafts: DraftSource | None = None
    """Default: a `TreePolicy` that lasts for one call, or no drafts in a beam search."""
    compile: bool = False
    """Run the ops of each step as one `torch.compile` graph."""

    @classmethod
    def from_model(cls, model: Any, **keywords: Any) -> "Settings":
        """These keywords, with the model's generation config for those that are not given."""
        return cls(**recommended(model.generation_config, keywords))

    @property
    def grammar(self) -> tuple[str, Any] | None:
        """The keyword of the grammar, and its value."""
        return next(((kind, getattr(self, kind)) for kind in self._changed(list(KINDS))), None)

    @property
    def markers(self) -> Sequence[str | Sequence[int]]:
        """The start and the end of thinking, or nothing if thinking plays no part."""
        return self.thinking_markers or (() if self.thinking_budget is None else ("<think>", "</think>"))

    def without_effect(self) -> list[str]:
        """The options of sampling that are set although decoding is greedy."""
        return self._changed([*FILTERS, "n"]) if self.temperature < GREEDY_BELOW else []

    def __post_init__(self) -> None:
        self._take_lists()
        self._check_values()
        self._check_lists()
        self._check_combinations()

    def _take_lists(self) -> None:
        """An iterator can be read only once, and an array has no truth value."""
        lists = ("stop", "stop_ids", "bad_words", "allowed_ids", "choice", "thinking_markers", "seed")
        for name in lists:
            given = getattr(self, name)
            one_seed = name == "seed" and (isinstance(given, Number | str) or getattr(given, "ndim", 1) == 0)
            if one_seed or given is getattr(Settings, name):
                continue
            items = as_list(name, given, ordered=name in ("thinking_markers", "seed"))
            if name in ("bad_words", "thinking_markers"):
                items = [item if isinstance(item, str) else as_list(f"each of {name}", item) for item in items]
            object.__setattr__(self, name, tuple(items) if isinstance(given, tuple) else items)

    def _check_values(self) -> None:
        require_int("max_tokens", self.max_tokens, 1)
        require_int("min_tokens", self.min_tokens, 0)
        require_number("temperature", self.temperature, 0)
        require_int("n", self.n, 1, _MAX_SAMPLES)
        require_int("top_k", self.top_k, 0)
        require_number("top_p", self.top_p, 0, 1)
        require_number("min_p", self.min_p, 0, 1)
        for name in ("temperature", "repetition_penalty", "frequency_penalty", "presence_penalty", "length_penalty"):
            require_number(name, getattr(self, name), _FP32.min, _FP32.max)
        if self.repetition_penalty < _FP32.tiny:
            raise ValueError(f"repetition_penalty must be positive, got {self.repetition_penalty}")
        if self.thinking_budget is not None:
            require_int("thinking_budget", self.thinking_budget, 0, MAX_INT32)
        for name in self._changed(("regex", "ebnf")):
            require_text(name, getattr(self, name))
        require_int("top_logprobs", self.top_logprobs, 0, MAX_TOP_N)
        require_int("num_beams", self.num_beams, 1, MAX_BEAMS)
        require_int("n_best", self.n_best, 1)
        check_early_stopping(self.early_stopping)
        for name in ("logprobs", "processed_logprobs", "prompt_logprobs"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False; top_logprobs sets how many tokens are listed")
        if self.drafts is None:
            return
        if isinstance(self.drafts, type) or not isinstance(self.drafts, DraftSource):
            raise TypeError(
                f"drafts must be a DraftPolicy, such as DraftPolicy(k=0), or a DraftSource, got {self.drafts!r}"
            )
        require_int("k, the number of drafts,", self.drafts.k, 0, MAX_DRAFTS)

    def _check_lists(self) -> None:
        for name in ("stop", "choice", "bad_words", "thinking_markers"):
            for item in getattr(self, name) or ():
                if name in ("stop", "choice") or isinstance(item, str):
                    require_text(f"each of {name}", item)
        pack_stop_strings([self.stop])
        if not all(word.strip() if isinstance(word, str) else word for word in self.bad_words):
            raise ValueError("a bad word must not be empty")
        if self.allowed_ids is not None and not self.allowed_ids:
            raise ValueError("allowed_ids must list at least one token")
        if self.choice is not None and not self.choice:
            raise ValueError("choice must list at least one text")
        if self.thinking_markers is not None and list(map(bool, self.thinking_markers)) != [True, True]:
            raise ValueError("thinking_markers must be a start and an end, and neither may be empty")
        if not isinstance(self.logit_bias, Mapping):
            raise TypeError(f"logit_bias must map token ids to numbers, got {type(self.logit_bias).__name__}")
        for token, bias in self.logit_bias.items():
            if bias != -math.inf:
                require_number(f"the logit_bias of token {token}", bias, _FP32.min, _FP32.max)
        if self.seed is not None:
            for seed in self.seed if isinstance(self.seed, Sequence) else [self.seed]:
                require_int("seed", seed, -(2**63), 2**63 - 1)

    def _check_combinations(self) -> None:
        if self.min_tokens > self.max_tokens:
            raise ValueError(f"min_tokens ({self.min_tokens}) is more than max_tokens ({self.max_tokens})")
        if self.top_logprobs and not (self.logprobs or self.prompt_logprobs):
            raise ValueError("top_logprobs needs logprobs or prompt_logprobs")
        if self.processed_logprobs and not self.logprobs:
            raise ValueError("processed_logprobs needs logprobs")
        if len(grammars := self._changed(list(KINDS))) > 1:
            raise ValueError(f"only one grammar may be given, got {' and '.join(grammars)}")
        if self.num_beams == 1:
            if given := self._changed(_ONLY_WITH_BEAMS):
                raise ValueError(f"num_beams must be above 1 for {', '.join(given)}")
            return
        given = self._changed(_NOT_WITH_BEAMS) + (["drafts"] if self.drafts and self.drafts.k else [])
        if given:
            raise ValueError(f"beam search cannot be combined with {', '.join(given)}")
        if self.n_best > self.num_beams:
            raise ValueError(f"n_best ({self.n_best}) is more than num_beams ({self.num_beams})")

    def _changed(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if getattr(self, name) != getattr(Settings, name)]


check_keywords_of(Settings)
