"""Counts the GPU kernels' work under Triton's interpreter. It must be the first to import Triton."""

# isort: off
from tests.gpu import interpreter

# isort: on
import collections
from typing import Any

import numpy as np
import torch
from triton.runtime.interpreter import ReduceOps, ScanOps

from benchmarks.gpu_iteration import recorded_iteration
from benchmarks.real_data import RealData
from benchmarks.table import Table
from tests.gpu.memory import ATOMIC, LOAD, STORE, Memory
from torch_specops.bench import BUILDERS, Workload

WORKLOADS = (
    *("decode_step_, everything", "decode_step_, controls", "decode_step_, top-p"),
    *("verify_drafts, sampling", "apply_top_k_top_p_, top-p", "token_logprobs"),
)


class _Counted(Memory):
    """Keeps a counter for each program of each launch."""

    def __init__(self, regions: list[Any]) -> None:
        super().__init__(regions)
        self.launches: list[list[collections.Counter[str]]] = []

    def begin_launch(self, warps: int) -> None:
        super().begin_launch(warps)
        self.launches.append([])

    def begin_program(self, program: int) -> None:
        # The base class begins with a barrier that the kernel does not have.
        self.launches[-1].append(collections.Counter(waits=-1))
        super().begin_program(program)

    def count(self, **more: int) -> None:
        self.launches[-1][-1].update(more)

    def barrier(self) -> None:
        super().barrier()
        self.count(waits=1)

    def access(self, kind: str, pointers: Any, mask: Any, width: int, changes: Any = None) -> None:
        super().access(kind, pointers, mask, width, changes)
        size = width * len(np.unique(pointers[np.broadcast_to(mask != 0, pointers.shape)]))
        self.count(**{kind: size}, loads=int(kind != STORE and size > 0))


def _counted(workload: Workload) -> _Counted:
    workload.ours().run()
    return interpreter.call.memory


def _start_counting() -> None:
    interpreter.speed_up()
    interpreter.call.vary_grid, interpreter.Memory = False, _Counted
    for kind in (ReduceOps, ScanOps):

        def apply(*args: Any, uncounted: Any = kind.apply_impl) -> Any:
            interpreter.call.memory.count(waits=1)
            return uncounted(*args)

        kind.apply_impl = apply


def launches_and_reads() -> Table:
    _start_counting()
    table = Table("Work", "Logits read, times", "Scratch / logits")
    workloads = {name: BUILDERS[name](RealData(), 2, torch.device("cpu"), torch.bfloat16) for name in WORKLOADS}
    processed = Workload("decode_step_", workloads[WORKLOADS[0]].args | {"processed_logprobs": True})
    workloads = {f"{WORKLOADS[0]}, processed logprobs": processed.to("cpu", torch.bfloat16)} | workloads
    for name, workload in workloads.items():
        logits, memory = workload.args["logits"], _counted(workload)
        shares = memory.elements_read["logits"] / logits.numel(), memory.scratch_bytes() / logits.nbytes
        table.add(name, *(f"{share:.2f}" for share in shares))
    return table


def launches_of(calls: list[Workload]) -> Table:
    table, totals = Table("Op", "Kernel", "Programs", "KB read", "KB written", "Loads", "Waits"), np.zeros(4)

    def cells(counts: Any) -> list[str]:
        return [f"{count:,.{digits}f}" for count, digits in zip(counts, (1, 1, 0, 0), strict=True)]

    for call in calls:
        for programs, (kernel, _) in zip(_counted(call).launches, interpreter.call.launches, strict=True):
            whole, longest = sum(programs, collections.Counter()), max(programs, key=lambda x: x["loads"] + x["waits"])
            counts = (
                *((whole[kind] + whole[ATOMIC]) / 1000 for kind in (LOAD, STORE)),
                longest["loads"],
                longest["waits"],
            )
            table.add(call.op, kernel.removesuffix("_kernel"), len(programs), *cells(counts))
            totals += counts
    table.add("**all**", f"{len(table.lines) - 2} launches", "", *cells(totals))
    return table


def whole_iteration() -> Table:
    calls = recorded_iteration(RealData(num_drafts=8), 4)
    _start_counting()
    return launches_of(calls)
