"""What `generate` returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from torch_specops.ops.token_logprobs import Logprobs


class TokenLogprob(NamedTuple):
    logprob: float
    rank: int
    """1 for the likeliest token."""
    top: dict[int, float]
    """The logprobs of the likeliest tokens by id, best first."""


@dataclass(kw_only=True)
class Hypothesis:
    """One continuation of a prompt."""

    text: str = ""
    """Without special tokens or the stop token, and cut before a stop string. Outside a beam search it grows with each
    step, and is never taken back."""
    token_ids: list[int] = field(default_factory=list)
    """The token that stopped the request is included."""
    finish_reason: Literal["stop", "length", "error"] | None = None
    stopped_by: int | str | None = None
    """The stop id or the stop string."""
    score: float | None = None
    """In a beam search, the sum of the logprobs over `len(token_ids) ** length_penalty`."""
    answer: str | None = None
    """With a thinking budget or markers, the text after the end marker if it came, or all that is under a grammar."""
    error: str | None = None
    """Why the request failed: it reached a dead end, or its output does not fit its schema or regex."""


@dataclass(kw_only=True)
class Completion(Hypothesis):
    """A prompt's best continuation, and how it came about."""

    prompt_token_ids: list[int]
    steps: int = 0
    """The forward passes that this request took part in."""
    num_drafted: int = 0
    """The drafts that were sent to the model, accepted or not."""
    from_draft: list[bool] = field(default_factory=list)
    """For each of `token_ids`, whether it is an accepted draft."""
    logprobs: list[TokenLogprob] = field(default_factory=list)
    """For each of `token_ids`, if asked for."""
    prompt_logprobs: list[TokenLogprob | None] = field(default_factory=list)
    """For each of `prompt_token_ids`, if asked for. Nothing predicts the first, so it has None."""
    beams: list[Hypothesis] = field(default_factory=list)
    """In a beam search, up to `n_best` hypotheses, best first."""


@dataclass(frozen=True)
class Chunk:
    """More text from `stream`, for the completion with this index in the list that `generate` would return."""

    index: int
    text: str
    completion: Completion | None
    """Set in a completion's last chunk, whose text may be empty."""


class GenerationError(ValueError):
    """Some prompts failed. It is raised once all the others have finished."""

    def __init__(self, completions: Sequence[Completion]) -> None:
        super().__init__(completions)
        self.completions = list(completions)
        """All the results, in order. Those that failed have an `error`."""

    def __str__(self) -> str:
        first, *others = (completion.error for completion in self.completions if completion.error)
        more = f"; {len(others)} more failed" if others else ""
        return f"{first}{more}. This exception's `completions` has every result"


OnStep = Callable[[Sequence[Completion]], None]


def unpack_logprobs(scored: Logprobs, counts: Sequence[int], top_n: Sequence[int]) -> list[list[TokenLogprob]]:
    """Each request's first `counts[b]` entries, with `top_n[b]` of the likeliest tokens."""

    def likeliest(ids: list[int], values: list[float]) -> dict[int, float]:
        return {token: value for token, value in zip(ids, values, strict=False) if token >= 0}

    columns = [tensor.tolist() for tensor in scored]
    return [
        [
            TokenLogprob(logprob, rank, likeliest(ids[:listed], values))
            for logprob, rank, ids, values in zip(*(column[row][:count] for column in columns), strict=True)
        ]
        for row, (count, listed) in enumerate(zip(counts, top_n, strict=True))
    ]
