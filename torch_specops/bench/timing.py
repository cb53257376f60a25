"""Times several calls in turn, so that a machine's drift hits them all alike."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import torch

_Result = TypeVar("_Result")
# More than any GPU's last cache holds.
_COLD_BYTES = 2**29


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

    def by_host_clock(run: Callable[[], object]) -> float:
        wait(device)
        start = time.perf_counter()
        run()
        wait(device)
        return (time.perf_counter() - start) * 1e6

    wait = torch.get_device_module(device).synchronize
    for contender in contenders.values() if warm_up else ():
        contender.reset()
        contender.run()
    return _in_rounds(contenders, by_host_clock, seconds, min_rounds)


def time_kernels(
    contenders: Mapping[str, Contender], device: torch.device, seconds: float = 0.5, min_rounds: int = 7
) -> dict[str, list[float]]:
    """On a GPU, microseconds between device events around each call's graph, from a cold cache.

    The host's share is left out, as in a server that replays graphs. Elsewhere this is `time_interleaved`.
    """
    if device.type != "cuda":
        return time_interleaved(contenders, device, seconds, min_rounds)

    def by_events(replay: Callable[[], object]) -> float:
        # This also keeps the device busy while the host queues the rest.
        evictor.amax()
        start.record()
        replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3

    with torch.cuda.device(device):
        evictor = torch.zeros(_COLD_BYTES // 4, device=device)
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        graphs = {}
        for name, (run, reset) in contenders.items():
            reset()
            graphs[name] = Contender(captured(run, device), reset)
        return _in_rounds(graphs, by_events, seconds, min_rounds)


def captured(function: Callable[[], _Result], device: torch.device) -> Callable[[], _Result]:
    """`function` as a replayed graph, which returns the same tensors each time. Only GPUs have graphs.

    Capturing runs the function once, so restore what it writes before the first replay.
    """
    if device.type != "cuda":
        return function
    function()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = function()

    def replay() -> _Result:
        graph.replay()
        return results

    return replay


def _in_rounds(
    contenders: Mapping[str, Contender],
    measure: Callable[[Callable[[], object]], float],
    seconds: float,
    min_rounds: int,
) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in contenders}
    order, deadline = list(contenders), time.perf_counter() + seconds
    while len(times[order[0]]) < min_rounds or time.perf_counter() < deadline:
        for name in order:
            contenders[name].reset()
            times[name].append(measure(contenders[name].run))
        # Each contender inherits the caches that the one before left, so none keeps its place.
        order.append(order.pop(0))
    return times


def ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Ratio:
    low, median, high = statistics.quantiles(
        [a / b for a, b in zip(numerators, denominators, strict=True)], n=4, method="inclusive"
    )
    return Ratio(median, low, high)
