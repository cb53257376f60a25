"""The random numbers of every op: a pure function of seed, position, stream and index."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from torch_specops.limits import DRAW_BLOCK
from torch_specops.reference.batch import logsumexp

_WORD = 2**32 - 1
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)


def threefry2x32(key: tuple[int, int], counter: tuple[int, int]) -> tuple[int, int]:
    """Threefry-2x32 with 20 rounds (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011)."""
    keys = (key[0], key[1], key[0] ^ key[1] ^ 0x1BD11BDA)
    first, second = (counter[0] + keys[0]) & _WORD, (counter[1] + keys[1]) & _WORD
    for index in range(20):
        rotation = _ROTATIONS[index % 8]
        first = (first + second) & _WORD
        second = (second << rotation | second >> (32 - rotation)) & _WORD ^ first
        if index % 4 == 3:
            injection = index // 4 + 1
            first = (first + keys[injection % 3]) & _WORD
            second = (second + keys[(injection + 1) % 3] + injection) & _WORD
    return first, second


@dataclass(frozen=True)
class Noise:
    """The noise of one request at one position."""

    seed: int
    position: int

    def uniform(self, stream: int, index: int) -> float:
        key = (self.seed & _WORD, self.seed >> 32 & _WORD)
        word, _ = threefry2x32(key, (self.position & _WORD, stream * 2**24 + index))
        return ((word >> 9) + 0.5) / 2**23

    def gumbel(self, stream: int, index: int) -> float:
        return -math.log(-math.log(self.uniform(stream, index)))

    def block_scores(self, x: Sequence[float], stream: int) -> list[float]:
        starts = range(0, len(x), DRAW_BLOCK)
        return [logsumexp(x[start : start + DRAW_BLOCK]) + self.gumbel(stream, start // DRAW_BLOCK) for start in starts]

    def token_scores(self, x: Sequence[float], stream: int, block: int) -> list[float]:
        start = block * DRAW_BLOCK
        return [value + self.gumbel(stream + 1, t) for t, value in enumerate(x[start : start + DRAW_BLOCK], start)]

    def scores(self, x: Sequence[float], stream: int) -> list[float]:
        """Both Gumbel-max draws as one: a token has its block's score, less its gap to that block's winner."""
        scores = []
        for block, score in enumerate(self.block_scores(x, stream)):
            own = self.token_scores(x, stream, block)
            best = max(own)
            scores += own if best == -math.inf else [score + (each - best) for each in own]
        return scores

    def draw(self, x: Sequence[float], stream: int) -> int:
        """A token drawn from softmax(x): Gumbel-max sampling among the blocks, then inside the winner."""
        blocks = self.block_scores(x, stream)
        block = blocks.index(max(blocks))
        tokens = self.token_scores(x, stream, block)
        return block * DRAW_BLOCK + tokens.index(max(tokens))
