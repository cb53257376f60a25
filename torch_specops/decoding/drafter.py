"""All that the speculative loop knows of where its drafts come from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from torch_specops.decoding.batch import Batch, Rows
from torch_specops.decoding.guide import Guides


class Target(NamedTuple):
    """The model that verifies the drafts."""

    vocab_size: int
    device: torch.device
    token_bytes: Sequence[bytes] = ()
    """Each token's text, if the caller gave a tokenizer."""


class Limits(NamedTuple):
    """What the next pass can take, besides the source's `k` drafts for each request."""

    depths: list[int]
    """The most drafts on one path, for each request. It is never above `k`."""
    branching: bool
    """Whether the drafts may be trees. If not, they must be chains."""


class Drafts(NamedTuple):
    """A step's drafts. Without `logits` they are verified as guesses, and so cannot change the text."""

    tokens: list[list[int]]
    parents: list[list[int]] | None = None
    """For each draft, the earlier one that it follows, or -1 for the history. None is for chains."""
    logits: Tensor | None = None
    """[B, k, V], the `draft_logits` of `verify_drafts`, for chains that are verified by rejection."""
    block: bool = False
    """With `logits`: verify each chain as a block."""

    def all_parents(self) -> list[list[int]]:
        return self.parents or [list(range(-1, len(own) - 1)) for own in self.tokens]


class Drafter(ABC):
    """Drafts for one batch of requests. Each step calls `propose`, `observe` and `advance`, in that order."""

    prompt_rows = 0
    """How many of each prompt's last rows `observe` should see in the first step, besides the sampling rows."""

    def use_guides(self, guides: Guides) -> None:  # noqa: B027
        """Called before the first step, if any request has a grammar."""

    @abstractmethod
    def propose(self, batch: Batch, limits: Limits) -> Drafts:
        """The tokens that may follow each history. `batch` is only read."""

    def observe(self, logits: Tensor, rows: Rows, batch: Batch) -> None:  # noqa: B027
        """Read a pass's raw logits, before the histories grow. `rows` lacks the drafts that a grammar bans."""

    def advance(self, staying: Sequence[int], new_tokens: Sequence[Sequence[int]]) -> None:  # noqa: B027
        """Go on with these rows of the batch, each of which emitted its new tokens."""


@runtime_checkable
class DraftSource(Protocol):
    """What `generate(drafts=...)` takes. It outlives a batch, so it may hold what several batches share."""

    @property
    def k(self) -> int:
        """The most drafts for a request in one step."""

    def start(self, count: int, target: Target) -> Drafter:
        """A drafter for a new batch of `count` requests."""


def check_drafts(drafts: Drafts, limits: Limits, k: int, vocab_size: int) -> None:
    """Raise for drafts that the model's pass could not take."""
    counts = list(map(len, drafts.tokens))
    most = limits.depths if drafts.parents is None else [k] * len(limits.depths)
    if len(counts) != len(most) or any(count > limit for count, limit in zip(counts, most, strict=True)):
        raise ValueError(f"the drafter proposed {counts} tokens, where the limits are {most}")
    if unknown := [token for own in drafts.tokens for token in own if not 0 <= token < vocab_size]:
        raise ValueError(f"the drafter proposed token {unknown[0]}, and the model has {vocab_size} tokens")
    if drafts.parents is None:
        return
    if list(map(len, drafts.parents)) != counts:
        raise ValueError(f"the drafter proposed {counts} tokens and {list(map(len, drafts.parents))} parents")
    for parents, limit in zip(drafts.parents, limits.depths, strict=True):
        depths = [0]
        for draft, parent in enumerate(parents):
            if not -1 <= parent < draft:
                raise ValueError(f"the drafter gave draft {draft} the parent {parent}, which is not before it")
            depths.append(depths[parent + 1] + 1)
        if max(depths) > limit:
            raise ValueError(f"the drafter proposed a tree of depth {max(depths)}, where the limit is {limit}")
        if max(depths) < len(parents) and not limits.branching:
            raise ValueError("the drafter proposed a tree, where the model can only take a chain")
