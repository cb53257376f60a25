"""Looks for an example that fails a test, and shrinks it."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import hypothesis
from hypothesis import strategies as st

from torch_specops.testing.strategies import Scale

T = TypeVar("T")

# Small examples come first, since they find most faults and shrink fastest; three rounds reach every scale.
_SCALES = (Scale.TINY, Scale.TILE, Scale.VECTOR, Scale.TINY, Scale.VECTOR)
# After ten examples hypothesis spends most of its time on near copies, so each short round starts it afresh.
_ROUND = 9


@dataclass
class Failure(Generic[T]):
    example: T
    error: Exception


class _OutOfSteps(BaseException):
    """Passes through hypothesis, which has no limit on shrinking but time."""


def rounds(examples: int) -> Iterator[tuple[int, Scale, int]]:
    """Share the examples out: each round's number, its scale and how many it runs."""
    count = max(min(examples, 3), -(-examples // _ROUND))
    for index, scale in zip(range(count), itertools.cycle(_SCALES)):
        yield index, scale, (examples + index) // count


def search(
    strategy: st.SearchStrategy[T], test: Callable[[T], None], examples: int, seed: str, shrink_steps: int
) -> Failure[T] | None:
    """Run the simplest example and `examples` random ones. Any exception from `test` is a failure."""
    failure: Failure[T] | None = None
    steps = itertools.count()

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=examples + 1,
        database=None,
        deadline=None,
        phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(strategy)
    def attempt(example: T) -> None:
        nonlocal failure
        if failure and next(steps) >= shrink_steps:
            raise _OutOfSteps
        if error := error_of(test, example):
            failure = Failure(example, error)
            raise AssertionError

    # A function that fails only at times makes hypothesis give up, but the failure that it saw is still one.
    with contextlib.suppress(_OutOfSteps, hypothesis.errors.Flaky):
        try:
            attempt()
        except AssertionError:
            if failure is None:
                raise
    return failure


def error_of(test: Callable[[T], None], example: T) -> Exception | None:
    try:
        test(example)
    except Exception as error:
        return error
    return None
