"""Runs a function as the ranks of one gloo group, each in its own process, on the loopback address."""

import datetime
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

# Among 8 ranks, an all-gather moves 7 times a message over each link, and an all-reduce 2 * 7/8 times.
ALL_REDUCE_SHARE = 2 / 8


def on_processes(ranks: int, function: Callable[..., Any], *args: Any) -> list[Any]:
    """What each rank returned."""
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_run, (ranks, Path(folder), function, args), ranks)
        return [torch.load(Path(folder, str(rank)), weights_only=False) for rank in range(ranks)]


def _run(rank: int, ranks: int, folder: Path, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    store, timeout = dist.FileStore(str(folder / "store"), ranks), datetime.timedelta(minutes=3)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks, timeout=timeout)
    torch.save(function(*args), folder / str(rank))
    dist.destroy_process_group()
