"""How many of the offered drafts are worth a wider forward pass. Nothing reads a clock, so a run repeats exactly."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol


class Offer(NamedTuple):
    """One request's drafts, and the length of the match that they continue."""

    drafts: list[int]
    match_length: int


class Costs(Protocol):
    """A forward pass costs `1 + token_cost * tokens`, and `draft_cost` more if it has any drafts."""

    @property
    def draft_cost(self) -> float: ...

    @property
    def token_cost(self) -> float: ...


def _usual_odds(match_length: int) -> float:
    """That a match goes on. Fitted to prose and code: 16% after one token, 53% after four, 97% after 32."""
    return match_length / 6 + (match_length / 6) ** 2


@dataclass
class TrackRecord:
    """How one request's matches have fared, with each outcome weighted by how unexpected it was."""

    hits: float = 1.0
    misses: float = 1.0

    def add(self, offer: Offer, next_token: int) -> None:
        """Withheld drafts count too, so a request that starts to copy gets its drafts back."""
        if not offer.drafts:
            return
        odds = _usual_odds(offer.match_length)
        if offer.drafts[0] == next_token:
            self.hits += 1 / (1 + odds)
        else:
            self.misses += odds / (1 + odds)

    def chances(self, offer: Offer) -> Iterator[float]:
        """For each draft, the chance that it is accepted. Each accepted draft lengthens the match."""
        chance = 1.0
        for match_length in range(offer.match_length, offer.match_length + len(offer.drafts)):
            odds = _usual_odds(match_length) * self.hits / self.misses
            chance *= odds / (1 + odds)
            yield chance


def best_width(costs: Costs, offers: Sequence[Offer], records: Sequence[TrackRecord]) -> int:
    """The limit on each request's drafts at which the batch expects the most tokens for its pass's cost."""
    chances = (record.chances(offer) for record, offer in zip(records, offers, strict=True))
    gains = map(sum, itertools.zip_longest(*chances, fillvalue=0.0))
    expected_tokens = list(itertools.accumulate(gains, initial=float(len(offers))))

    def speed(width: int) -> float:
        # Every request is padded to the longest drafts.
        cost = 1 + costs.token_cost * len(offers) * (width + 1) + (costs.draft_cost if width else 0)
        return expected_tokens[width] / cost

    return max(reversed(range(len(expected_tokens))), key=speed)
