"""The bulk of an example: one request's values, expanded from a seed."""

import math
import random
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

Row = npt.NDArray[np.float64]

# Each turns into a small number when it is truncated to int32, or overflows at the next addition.
_HUGE = (2**31 - 1, 2**32, 2**32 + 1, 2**40 + 1, 2**40 + 2, 2**62)


class Request(random.Random):
    """A request's shape, and a generator for its values."""

    def __new__(cls, seed: int, lacks: frozenset[str]) -> "Request":
        # On Python 3.10 the base class refuses a second argument here.
        return super().__new__(cls)

    def __init__(self, seed: int, lacks: frozenset[str]) -> None:
        super().__init__(seed)
        self.lacks = lacks
        self.bulk = np.random.default_rng(seed)
        self.rows, self.prompt_rows = 1, 0
        self._tree: list[int] | None = None

    @property
    def parents(self) -> list[int]:
        return list(range(-1, self.rows - 2)) if self._tree is None else self._tree

    def branch(self) -> None:
        """Make the drafts a tree: any, deep, bushy, several chains side by side, or one chain."""
        style, fan = self.choice(("any", "any", "deep", "deep", "bushy", "chains", "chain")), self.randint(2, 4)
        self._tree = [
            {
                "any": self.randint(-1, draft - 1),
                "deep": max(draft - self.choice((1, 1, 1, 2, 3)), -1),
                "bushy": draft // fan - 1,
                "chains": max(draft - fan, -1),
                "chain": draft - 1,
            }[style]
            for draft in range(self.rows - 1)
        ]

    def ancestors(self, row: int) -> list[int]:
        """The drafts that lead to a sampling row."""
        parents, drafts = self.parents, []
        while row > 0:
            drafts.append(row - 1)
            row = parents[row - 1] + 1
        return drafts[::-1]

    def chance(self, probability: float, feature: str = "") -> bool:
        return self.random() < probability and feature not in self.lacks

    def limit(self, usual: int, probability: float = 0.1) -> int:
        return self.choice(_HUGE) if self.chance(probability, "huge_integers") else usual

    def negative(self) -> int:
        return self.choice((-2, -(2**31), 1 - 2**32)) if self.chance(0.25, "huge_integers") else -1

    def count(self, most: int) -> int:
        return self.choice((most, most, max(most - 1, 0), self.randint(0, most), self.randint(0, most)))

    def edge(self, size: int) -> int:
        """A multiple of a vector or tile width, more often of a wide one, up to `size`."""
        widest = max(size.bit_length() - 1, 2)
        step: int = 2 ** max(self.randint(2, widest), self.randint(2, widest))
        return min(self.randint(1, max(size // step, 1)) * step, size)

    def position(self, size: int) -> int:
        """An index that is often first, last, or on either side of an edge."""
        if self.chance(0.4 if size > 8 else 0.0):
            return min(self.edge(size) - self.randint(0, 1), size - 1)
        return self.choice((0, size - 1, self.randrange(size), self.randrange(size)))

    def alphabet(self, vocab: int) -> list[int]:
        """A few tokens, so that sequences of them repeat."""
        return [self.position(vocab) for _ in range(self.choice((1, 2, 2, 3, 4, 9)))]

    def sequence(self, alphabet: Sequence[int], length: int) -> list[int]:
        return self.choices(alphabet, k=length)

    def spoiled(self, ids: Sequence[int], vocab: int, padding_feature: str = "") -> list[int]:
        """The ids, with a few replaced by padding or by ids past the vocabulary."""
        ids = list(ids)
        for _ in range(self.choice((0, 0, 1, 2)) if ids else 0):
            index = self.randrange(len(ids))
            if self.chance(0.6, padding_feature):
                ids[index] = self.negative()
            elif "out_of_vocabulary" not in self.lacks:
                ids[index] = 2**32 + ids[index] % vocab if self.chance(0.4, "huge_integers") else vocab + index % 3
        return ids

    def temperature(self) -> float:
        if "sampling" in self.lacks or self.chance(0.25, "greedy"):
            return self.choice((0.0, 0.0, 9e-6))
        return self.choice((1.0, 1.0, 0.5, 0.7, 0.7, 2.0, 1.3, 0.05, 40.0, 2e-5))

    def noise_key(self) -> tuple[int, int]:
        """A seed and a position."""
        seed = self.choice((self.randrange(100), self.getrandbits(64) - 2**63))
        return seed, self.choice((0, self.randrange(100), self.randrange(2**31 - 2000)))

    def logits(self, vocab: int) -> Row:
        """A row that has a softmax."""
        style = self.choice(("peaks", "peaks", "steps", "wide", "narrow", "narrow", "close", "far"))
        row: Row
        if "ties" in self.lacks:
            row = self.bulk.permutation(vocab) * (8 / 2 ** vocab.bit_length()) - 4
        elif style == "peaks":
            row = np.full(vocab, self.choice((0.0, -math.inf, -math.inf, -12.0, -6e4)))
            for token in self.alphabet(vocab):
                row[token] = self.choice((0.0, -0.0, 1.0, 1.0, 2.0, -1.0, 9.0))
        elif style == "steps":
            row = self.bulk.choice((0.0, -0.0, 1.0, -1.0, 2.0, -2.5), vocab)
        else:
            centre, spread = {"wide": (0, 4), "narrow": (0, 1), "close": (1, 1e-4), "far": (3000, 2)}[style]
            row = self.bulk.normal(self.choice((centre, -centre)), spread, vocab)
        if self.chance(0.2, "ties"):
            row[self.position(vocab)] = row.max()
        if self.chance(0.3):
            kept = int(row.argmax())
            banned = self.bulk.random(vocab) < 0.5 if self.chance(0.5) else np.arange(vocab) < self.position(vocab)
            row[banned & (np.arange(vocab) != kept)] = -math.inf
        return row

    def maybe_flagged(self, row: Row, probability: float = 0.08) -> Row:
        if self.chance(probability, "non_finite"):
            banned = self.chance(0.6)
            if banned:
                row[:] = -math.inf
            if not banned or self.chance(0.3):
                row[self.position(len(row))] = self.choice((math.nan, -math.nan, math.inf))
        return row

    def logits_rows(self, vocab: int) -> list[Row]:
        return [self.maybe_flagged(self.logits(vocab)) for _ in range(self.rows)]
