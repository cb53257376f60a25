"""Which n-gram drafts to look for."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from torch_specops.decoding._checks import require_int, require_number
from torch_specops.limits import MAX_DRAFTS
from torch_specops.ops.ngram_propose import MAX_N, ngram_propose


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


class Offer(NamedTuple):
    """One request's drafts, and the length of the match that they continue."""

    drafts: list[int]
    match_length: int


class Offers(NamedTuple):
    """A batch's offers, still on its device."""

    drafts: Tensor
    num_drafts: Tensor
    match_lengths: Tensor

    def unpack(self) -> list[Offer]:
        rows = zip(*(tensor.tolist() for tensor in self), strict=True)
        return [Offer(drafts[:count], match_length) for drafts, count, match_length in rows]


def find_drafts(policy: DraftPolicy, tokens: Tensor, lengths: Tensor) -> Offers:
    search = tokens, lengths, policy.min_n, policy.max_n
    drafts, num_drafts = ngram_propose(
        *search, policy.k, latest=policy.latest, drafts_per_match=policy.drafts_per_match, periodic=policy.periodic
    )
    # At one draft for each matched token, never cut short, the count is the match's length.
    match_lengths = ngram_propose(*search, policy.max_n, drafts_per_match=1.0, periodic=True).num_drafts
    return Offers(drafts, num_drafts, match_lengths)
