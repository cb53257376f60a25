"""All that the speculative loop knows of where its drafts come from."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from torch_specops.decoding.batch import Batch


class Drafter(Protocol):
    """Drafts for one batch of requests. They are verified as guesses, so no drafter can change the text."""

    def propose(self, batch: Batch, limits: Sequence[int]) -> list[list[int]]:
        """The tokens that may follow each history: no more than that request's limit. `batch` is only read."""

    def advance(self, staying: Sequence[int], new_tokens: Sequence[Sequence[int]]) -> None:
        """Go on with these rows of the batch, each of which emitted its new tokens."""


@runtime_checkable
class DraftSource(Protocol):
    """What `generate(drafts=...)` takes. It outlives a batch, so it may hold what several batches share."""

    @property
    def k(self) -> int:
        """The most drafts for a request in one step."""

    def start(self, count: int) -> Drafter:
        """A drafter for a new batch of `count` requests."""
