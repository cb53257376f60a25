"""Seeded stand-ins for text, logits and grammar masks. They need no download."""

import torch
from torch import Tensor


class SyntheticData:
    """Makes CPU tensors. Subclass it to feed the same workloads with other data."""

    def __init__(self, vocab: int = 128_256, num_drafts: int = 5, history_length: int = 4096) -> None:
        self.vocab, self.num_drafts, self.history_length = vocab, num_drafts, history_length

    def history(self, batch: int) -> Tensor:
        """[batch, history_length] int32 tokens with Zipf's frequencies."""
        uniform = torch.rand(batch, self.history_length, generator=_seeded())
        return (self.vocab**uniform - 1).int().clamp(max=self.vocab - 1)

    def logits(self, rows: int) -> Tensor:
        """[rows, vocab] fp32: a normal bulk and a few dozen likely tokens, as a language model gives."""
        generator, distinct = _seeded(), min(rows, 64)
        logits = torch.randn(distinct, self.vocab, generator=generator) * 2.5
        likely = torch.randint(self.vocab, (distinct, 40), generator=generator)
        logits.scatter_(1, likely, 20 - 2.5 * torch.arange(1, 41).log().expand(distinct, 40))
        return logits[torch.arange(rows) % distinct]

    def bitmask(self, rows: int) -> Tensor:
        """[rows, words] int32: in turn, a row that allows a few tokens and one that bans a few."""
        generator, words = _seeded(), (self.vocab + 31) // 32
        bits = 1 << torch.randint(31, (rows, words), generator=generator, dtype=torch.int32)
        in_string = (torch.arange(rows) % 2 == 1)[:, None]
        sparse = bits * (torch.rand(rows, words, generator=generator) < torch.where(in_string, 0.3, 0.01))
        sparse[:, -1] |= 2
        return torch.where(in_string, ~sparse, sparse)


class HeavyTailedData(SyntheticData):
    """Logits shaped like a language model's, where top-p can skip far fewer 256-token blocks than in a normal bulk.

    Probabilities fall as a power of the rank, from flat rows to peaked ones, and low ids are the likelier. The
    constants follow SmolLM2-135M: at top-p 0.95 and temperature 1, a median row has survivors in 5% of its blocks and
    a token above `(1 - p) / vocab` in three quarters, and one row in ten has survivors in most.
    """

    def logits(self, rows: int) -> Tensor:
        generator, distinct = _seeded(), min(rows, 64)
        powers = 1.1 + 1.6 * torch.rand(distinct, 1, generator=generator)
        # The r-th largest of n exponential draws is near log(n / r).
        logits = torch.rand(distinct, self.vocab, generator=generator).neg_().log1p_().neg_()
        logits -= torch.arange(256.0, self.vocab + 256).log()
        return logits.mul_(powers)[torch.arange(rows) % distinct]


def _seeded() -> torch.Generator:
    return torch.Generator().manual_seed(0)
