"""Times several calls in turn, so that a machine's drift hits them all alike."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch


class Contender(NamedTuple):
    run: Callable[[], object]
    reset: Callable[[], object] = lambda: None
    """Restores the in-place inputs, untimed, before every run."""


class Ratio(NamedTuple):
    """The median and the quartiles of the ratios of paired times."""

    median: float
    low: float
    high: float

    def __str__(self) -> str:
        digits = 2 if self.median < 10 else 1 if self.median < 100 else 0
        return f"{self.median:.{digits}f} ({self.low:.{digits}f}-{self.high:.{digits}f})"


def time_interleaved(
    contenders: Mapping[str, Contender],
    device: torch.device,
    seconds: float = 0.5,
    min_rounds: int = 7,
    warm_up: bool = True,
) -> dict[str, list[float]]:
    """Microseconds for each call, launch and wait included, in rounds that run every contender once."""
    wait = torch.get_device_module(device).synchronize
    for contender in contenders.values() if warm_up else ():
        contender.reset()
        contender.run()
    times: dict[str, list[float]] = {name: [] for name in contenders}
    order, deadline = list(contenders), time.perf_counter() + seconds
    while len(times[order[0]]) < min_rounds or time.perf_counter() < deadline:
        for name in order:
            run, reset = contenders[name]
            reset()
            wait()
            start = time.perf_counter()
            run()
            wait()
            times[name].append((time.perf_counter() - start) * 1e6)
        # Each contender inherits the caches that the one before left, so none keeps its place.
        order.append(order.pop(0))
    return times


def ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Ratio:
    low, median, high = statistics.quantiles(
        [a / b for a, b in zip(numerators, denominators, strict=True)], n=4, method="inclusive"
    )
    return Ratio(median, low, high)
