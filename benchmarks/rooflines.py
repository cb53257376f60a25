"""Every op alone: against its roofline, on a tiny input, on two threads, and at ten times the size."""

import ctypes
import functools
import re
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from benchmarks.real_data import RealData
from benchmarks.table import Table, median
from torch_specops.bench import BUILDERS, Contender, SyntheticData, Workload, ratio, time_interleaved

CPU = torch.device("cpu")


def _with_roofline(workload: Workload) -> dict[str, list[float]]:
    roofline = workload.roofline()
    return time_interleaved({"ours": workload.ours(), **({"roofline": roofline} if roofline else {})}, CPU, 0.3)


def against_rooflines() -> Table:
    table = Table("Op", "fp32, µs", "Ours / roofline", "bf16, µs", "Ours / roofline", "Tiny input, µs")
    for name, build in BUILDERS.items():
        cells: list[object] = []
        for dtype in (torch.float32, torch.bfloat16):
            times = _with_roofline(build(RealData(), 32, CPU, dtype))
            cells += [median(times["ours"]), ratio(times["ours"], times["roofline"]) if "roofline" in times else ""]
        tiny = time_interleaved({"ours": build(SyntheticData(16, 2, 16), 2, CPU, torch.float32).ours()}, CPU, 0.1)
        table.add(name, *cells, median(tiny["ours"]))
    return table


def _resident_kilobytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def _extra_megabytes(ours: Contender) -> float:
    """How far one call raises the peak of resident memory, beyond its outputs."""
    torch.set_num_threads(1)
    ours.reset()
    # Otherwise the call would reuse pages that are already resident.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _resident_kilobytes("VmRSS")
    outputs = torch.utils._pytree.tree_leaves(ours.run())
    growth = 1024 * (_resident_kilobytes("VmHWM") - before)
    return max(growth - sum(output.nbytes for output in outputs if output is not None), 0) / 2**20


def _on_threads(contender: Contender, threads: int) -> Contender:
    return Contender(contender.run, functools.partial(_reset_and_set_threads, contender, threads))


def _reset_and_set_threads(contender: Contender, threads: int) -> None:
    torch.set_num_threads(threads)
    contender.reset()


def threads_and_memory() -> Table:
    table = Table("Op", "One thread / two", "The roofline's, one / two", "Extra MB a thread")
    for name, build in BUILDERS.items():
        workload = build(RealData(), 32, CPU, torch.float32)
        sides = {"ours": workload.ours(), "roofline": workload.roofline()}
        # A new thread has no scratch yet.
        with ThreadPoolExecutor(1) as thread:
            extra = thread.submit(_extra_megabytes, workload.ours()).result()
        contenders = {f"{side}{n}": _on_threads(own, n) for side, own in sides.items() if own for n in (1, 2)}
        times = time_interleaved(contenders, CPU)
        gains = [ratio(times[f"{side}1"], times[f"{side}2"]) if own else "" for side, own in sides.items()]
        table.add(name, *gains, f"{extra:.2f}")
    return table


def growth() -> Table:
    table = Table("Op", "Ten times the", "Our time grows", "The roofline grows")
    for name, build in BUILDERS.items():
        base = build(RealData(), 8, CPU, torch.float32)
        if base.roofline() is None:
            continue
        larger = {"batch": (RealData(), 80)}
        if base.reads == "tokens":
            larger["history"] = (RealData(history_length=40_960), 8)
        else:
            larger["vocabulary"] = (RealData(vocab=1_282_560), 8)
        before = _with_roofline(base)
        for dimension, (data, batch) in larger.items():
            after = _with_roofline(build(data, batch, CPU, torch.float32))
            factors = (
                statistics.median(after[side]) / statistics.median(before[side]) for side in ("ours", "roofline")
            )
            table.add(name, dimension, *(f"{factor:.1f}" for factor in factors))
    return table
