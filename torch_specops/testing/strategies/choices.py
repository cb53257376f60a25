"""The structure of an example: the few choices that hypothesis makes and shrinks."""

import functools
from collections.abc import Sequence
from enum import Enum
from typing import TypeVar

from hypothesis import strategies as st

from torch_specops.testing.calls import parameters_of

T = TypeVar("T")

NUM_SIGNATURES = 3
# Hypothesis favours small integers and those that it finds in imported source files. Out here it draws evenly, and
# a seed gives the same examples whatever else is imported.
_ORIGIN = 3 * 2**22
_LATER_FORMS = (
    *("param_slots", "flat_drafts", "draft_logits", "scaled_logits"),
    *("parents", "path", "mask_rows", "processed_logprobs"),
)


def _around(*edges: int) -> tuple[int, ...]:
    return tuple(edge + step for edge in edges for step in (-1, 0, 1, edge // 3 + 2))


class Scale(Enum):
    """The sizes of an example's vocabulary or history."""

    TINY = (1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 7, 8)
    VECTOR = _around(8, 16, 32, 64, 128)
    TILE = _around(256, 512, 1024, 2048, 4096, 8192)
    # Enough work for several threads. The references are slow here.
    LARGE = _around(16384, 32768, 65536)


@functools.cache
def _integers_below(count: int) -> st.SearchStrategy[int]:
    return st.integers(_ORIGIN, _ORIGIN + count - 1)


class Choices:
    """Every choice shrinks towards its first option."""

    def __init__(
        self,
        draw: st.DrawFn,
        op: str,
        lacks: frozenset[str],
        scale: Scale | None,
        signature: int | None = None,
        always: Sequence[str] = (),
    ) -> None:
        self.draw, self.op, self.lacks, self.signature, self.always = draw, op, lacks, signature, always
        self.scale = scale or self.pick((Scale.TINY, Scale.TINY, Scale.VECTOR, Scale.TILE))

    def below(self, count: int) -> int:
        return self.draw(_integers_below(count)) - _ORIGIN if count > 1 else 0

    def pick(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def chance(self, probability: float, feature: str = "") -> bool:
        return feature not in self.lacks and self.below(16) >= round(16 * (1 - probability))

    def uses(self, keyword: str, probability: float = 0.5) -> bool:
        """Whether to pass an optional tensor. Signature 0 passes all, 1 none, 2 all but trees and engines' forms."""
        if keyword in self.lacks or keyword not in (*parameters_of(self.op, keywords=True), "stop_strings", "have_ids"):
            return False
        if keyword in self.always:
            return True
        if self.signature is None:
            return self.chance(probability)
        return self.signature == 0 or (self.signature == 2 and keyword not in _LATER_FORMS)

    def size(self) -> int:
        """A vocabulary or a history length."""
        return self.pick((1, 2, 3, *self.scale.value, *self.scale.value))

    def width(self, most: int) -> int:
        """A number of drafts, ids or words: mostly a few, at times on either side of a vector or a tile."""
        few = (1, 0 if "empty" not in self.lacks else 1, 2, 2, 3, 3, 4, 5)
        if self.scale is Scale.TINY or not self.chance(0.35):
            return min(self.pick(few), most)
        edges = (8, 16, 32, 64) if self.scale is Scale.VECTOR else (8, 32, 128, 256, 1024)
        return self.pick([width for width in (1, *_around(*edges)) if width <= most])
