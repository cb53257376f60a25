"""How many of the offered drafts are worth a wider forward pass. Nothing reads a clock, so a run repeats exactly."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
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
    """How one request's guesses have fared, with each outcome weighted by how unexpected it was."""

    hits: float = 1.0
    misses: float = 1.0

    def note(self, usual_odds: float, hit: bool) -> None:
        if hit:
            self.hits += 1 / (1 + usual_odds)
        else:
            self.misses += usual_odds / (1 + usual_odds)

    def chance(self, usual_odds: float) -> float:
        odds = usual_odds * self.hits / self.misses
        return odds / (1 + odds)

    def add(self, offer: Offer, next_token: int) -> None:
        """Withheld drafts count too, so a request that starts to copy gets its drafts back."""
        if offer.drafts:
            self.note(_usual_odds(offer.match_length), offer.drafts[0] == next_token)

    def chances(self, offer: Offer) -> Iterator[float]:
        """For each draft, the chance that it is accepted. Each accepted draft lengthens the match."""
        chance = 1.0
        for match_length in range(offer.match_length, offer.match_length + len(offer.drafts)):
            chance *= self.chance(_usual_odds(match_length))
            yield chance


def speeds(costs: Costs, chances: Sequence[Iterable[float]], spent: float = 0.0) -> list[float]:
    """The batch's expected tokens for their cost, at each limit on a request's drafts from 0 up.

    Args:
        costs: those of the model's pass.
        chances: for each request, the chance that each of its drafts is accepted, best first.
        spent: what the drafting has cost.
    """
    gains = map(sum, itertools.zip_longest(*chances, fillvalue=0.0))
    # Every request is padded to the longest drafts.
    return [
        tokens / (1 + spent + costs.token_cost * len(chances) * (width + 1) + (costs.draft_cost if width else 0))
        for width, tokens in enumerate(itertools.accumulate(gains, initial=float(len(chances))))
    ]


def best_width(costs: Costs, chances: Sequence[Iterable[float]], spent: float = 0.0) -> int:
    """The limit on each request's drafts that has the best of the `speeds`."""
    by_width = speeds(costs, chances, spent)
    return max(reversed(range(len(by_width))), key=by_width.__getitem__)
