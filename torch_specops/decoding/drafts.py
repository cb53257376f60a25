"""Which n-gram drafts to look for, and which of them are worth a wider forward pass."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from torch_specops.decoding._checks import require_int, require_number
from torch_specops.ops._arguments import MAX_DRAFTS
from torch_specops.ops.ngram_propose import MAX_N, Proposal, ngram_propose


@dataclass(frozen=True)
class DraftPolicy:
    """The arguments of `ngram_propose`, and a limit on padding. Nothing reads a clock, so a run repeats exactly.

    The defaults suit a CPU, where a pass over a few tokens costs nearly twice a pass over one, and further tokens
    little: drafts are long or absent. Where extra tokens are almost free, try `min_n=1, max_padding=1.0`. No policy
    changes the text.
    """

    min_n: int = 4
    max_n: int = 32
    k: int = 64
    """The most drafts for a request in one step. 0 is plain decoding."""
    latest: bool = True
    drafts_per_match: float | None = 4.0
    periodic: bool = True
    max_padding: float = 0.5
    """Shorten the longest drafts until at most this share of the batch's forward pass is padding."""

    def __post_init__(self) -> None:
        require_int("min_n", self.min_n, 1, MAX_N)
        require_int("max_n", self.max_n, self.min_n, MAX_N)
        require_int("k, the number of drafts,", self.k, 0, MAX_DRAFTS)
        require_number("max_padding", self.max_padding, 0, 1)
        if self.drafts_per_match is not None:
            require_number("drafts_per_match", self.drafts_per_match, 0, MAX_DRAFTS)
            if self.k and self.drafts_per_match * self.max_n < 1:
                raise ValueError("no draft could be sent: drafts_per_match * max_n is below 1")

    def propose(self, tokens: Tensor, lengths: Tensor) -> Proposal:
        return ngram_propose(
            tokens,
            lengths,
            self.min_n,
            self.max_n,
            self.k,
            latest=self.latest,
            drafts_per_match=self.drafts_per_match,
            periodic=self.periodic,
        )

    def choose(self, num_proposed: Sequence[int], room: Sequence[int]) -> list[int]:
        """How many of its proposed drafts each request sends, given the most that it has room for.

        >>> DraftPolicy().choose([16, 2], room=[10, 10])
        [10, 2]
        """
        counts = [min(count, limit) for count, limit in zip(num_proposed, room, strict=True)]
        width = max(counts, default=0)
        while sum(max(width - count, 0) for count in counts) > self.max_padding * len(counts) * (width + 1):
            width -= 1
        return [min(count, width) for count in counts]
