"""Workloads for each op, their memory rooflines, and a timer that interleaves what it compares."""

from torch_specops.bench.data import HeavyTailedData, SyntheticData
from torch_specops.bench.timing import Contender, Ratio, ratio, time_interleaved, time_kernels
from torch_specops.bench.workload import Workload
from torch_specops.bench.workloads import BUILDERS

__all__ = [
    "BUILDERS",
    "Contender",
    "HeavyTailedData",
    "Ratio",
    "SyntheticData",
    "Workload",
    "ratio",
    "time_interleaved",
    "time_kernels",
]
