"""The n-gram drafter: which drafts to look for, and the search for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from torch_specops.decoding._checks import require_int, require_number
from torch_specops.decoding.batch import Batch
from torch_specops.decoding.draft_budget import Offer, TrackRecord, best_width
from torch_specops.decoding.drafter import Drafter, Drafts, Limits, Target
from torch_specops.limits import MAX_DRAFTS, MAX_N
from torch_specops.ops.drafting import ngram_propose


@dataclass(frozen=True)
class DraftPolicy:
    """The arguments of `ngram_propose`, and the costs that decide how many of its drafts are worth sending.

    A forward pass is taken to cost `1 + token_cost * tokens`, and `draft_cost` more if it has any drafts. The defaults
    suit a CPU. With both at 0, every draft is sent. No policy changes the text.
    """

    min_n: int = 1
    max_n: int = 32
    k: int = 64
    """The most drafts for a request in one step. 0 is plain decoding."""
    latest: bool = True
    drafts_per_match: float | None = 4.0
    periodic: bool = True
    draft_cost: float = 0.4
    token_cost: float = 0.03

    def __post_init__(self) -> None:
        require_int("min_n", self.min_n, 1, MAX_N)
        require_int("max_n", self.max_n, self.min_n, MAX_N)
        require_int("k, the number of drafts,", self.k, 0, MAX_DRAFTS)
        require_number("draft_cost", self.draft_cost, 0, MAX_DRAFTS)
        require_number("token_cost", self.token_cost, 0, MAX_DRAFTS)
        if self.drafts_per_match is not None:
            require_number("drafts_per_match", self.drafts_per_match, 0, MAX_DRAFTS)
            if self.k and self.drafts_per_match * self.max_n < 1:
                raise ValueError("no draft could be sent: drafts_per_match * max_n is below 1")

    def start(self, count: int, target: Target) -> Drafter:
        return NgramDrafter(self, count)


class NgramDrafter(Drafter):
    """Sends as many of each history's n-gram drafts as are likely to pay."""

    def __init__(self, policy: DraftPolicy, count: int) -> None:
        self._policy, self._records = policy, [TrackRecord() for _ in range(count)]
        self._offers: list[Offer] = []

    def propose(self, batch: Batch, limits: Limits) -> Drafts:
        found = [Offer([], 0)] * len(limits.depths)
        if any(limits.depths):
            found = find_drafts(self._policy, batch.tokens, batch.lengths)
        self._offers = [
            own._replace(drafts=own.drafts[:limit]) for own, limit in zip(found, limits.depths, strict=True)
        ]
        width = best_width(self._policy, list(map(TrackRecord.chances, self._records, self._offers)))
        return Drafts([offer.drafts[:width] for offer in self._offers])

    def advance(self, staying: Sequence[int], new_tokens: Sequence[Sequence[int]]) -> None:
        for row, tokens in zip(staying, new_tokens, strict=True):
            self._records[row].add(self._offers[row], tokens[0])
        self._records = [self._records[row] for row in staying]


def find_drafts(policy: DraftPolicy, tokens: Tensor, lengths: Tensor) -> list[Offer]:
    search, rate = (tokens, lengths, policy.min_n, policy.max_n), policy.drafts_per_match
    options: dict[str, Any] = {"latest": policy.latest, "drafts_per_match": rate, "periodic": policy.periodic}
    # At a whole number of drafts for each matched token, never cut short, the count tells the match's length.
    if policy.periodic and rate and rate == int(rate) and rate * policy.max_n <= MAX_DRAFTS:
        drafts, counts = ngram_propose(*search, max(int(rate) * policy.max_n, policy.k), **options)
        matches = counts // int(rate)
    else:
        drafts, counts = ngram_propose(*search, policy.k, **options)
        matches = ngram_propose(*search, policy.max_n, drafts_per_match=1.0, periodic=True).num_drafts
    rows = zip(drafts[:, : policy.k].tolist(), counts.tolist(), matches.tolist(), strict=True)
    return [Offer(own[:count], match_length) for own, count, match_length in rows]
