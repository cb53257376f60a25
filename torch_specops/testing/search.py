"""Looks for an example that fails a test, and shrinks it."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import hypothesis
from hypothesis import strategies as st

from torch_specops.testing.calls import Args
from torch_specops.testing.strategies import NUM_SIGNATURES, Scale

# After ten examples hypothesis spends most of its time on near copies, so each short round starts it afresh.
_ROUND = 9


@dataclass(frozen=True)
class Profile:
    """How hard to look. See `check` for the fields."""

    examples: int = 100
    seed: int = 0
    signatures: int | None = None
    shrink_steps: int = 1000

    def __post_init__(self) -> None:
        if self.examples < 1:
            raise ValueError(f"examples must be at least 1, got {self.examples}")
        if self.signatures is not None and not 1 <= self.signatures <= NUM_SIGNATURES:
            raise ValueError(f"signatures must be between 1 and {NUM_SIGNATURES}, got {self.signatures}")


@dataclass
class Failure:
    example: Args
    error: Exception


class _OutOfSteps(BaseException):
    """Passes through hypothesis, which has no limit on shrinking but time."""


def rounds(examples: int, scales: Sequence[Scale]) -> Iterator[tuple[Scale, int]]:
    """Share the examples out over the scales in turn, so that even three examples reach three scales."""
    most = min(max(examples // 3, 1), _ROUND)
    for scale in itertools.cycle(scales):
        if examples <= 0:
            return
        count = min(examples, most, 3 if scale is Scale.LARGE else most)
        examples -= count
        yield scale, count


def search(
    strategy: st.SearchStrategy[Args], test: Callable[[Args], None], examples: int, seed: str, shrink_steps: int
) -> Failure | None:
    """Run the simplest example and `examples` random ones. Any exception from `test` is a failure."""
    failure: Failure | None = None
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
    def attempt(example: Args) -> None:
        nonlocal failure
        if failure and next(steps) >= shrink_steps:
            raise _OutOfSteps
        if found := failure_on(test, example):
            failure = found
            raise AssertionError

    # A function that fails only at times makes hypothesis give up, but the failure that it saw is still one.
    with contextlib.suppress(_OutOfSteps, hypothesis.errors.Flaky):
        try:
            attempt()
        except AssertionError:
            if failure is None:
                raise
    return failure


def failure_on(test: Callable[[Args], None], example: Args) -> Failure | None:
    try:
        test(example)
    except Exception as error:
        return Failure(example, error)
    return None
