"""Times the host's share of an eager call on a GPU, without one.

The ops run their real launchers, and Triton its real ones, against a CUDA driver whose every function returns at once.
"""

import os

os.environ["SPECOPS_BACKEND"] = "triton"

import ctypes
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import driver as nvidia

from benchmarks.table import Table, median
from torch_specops.bench import BUILDERS, Contender, SyntheticData, ratio, time_interleaved
from torch_specops.triton_kernels import entry

CPU = torch.device("cpu")


@triton.jit
def _bare(values):
    tl.store(values, 0)


def _install_idle_driver(folder: str) -> None:
    sources = "".join(path.read_text() for path in Path(nvidia.__file__).parent.glob("driver.*"))
    # cuda.h renames some functions to a later version.
    names = {name + version for name in re.findall(r"\bcu[A-Z]\w+", sources) for version in ("", "_v2", "_v3")}
    library, functions = f"{folder}/libcuda.so.1", "".join(f"int {name}(void) {{ return 0; }}\n" for name in names)
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", library, "-xc", "-"]
    subprocess.run(command, input=functions, text=True, check=True)
    ctypes.CDLL(library)
    triton.knobs.nvidia.libcuda_path = folder

    driver: Any = nvidia.CudaDriver()
    driver.get_current_device, driver.get_current_stream = lambda: 0, lambda device: 0
    driver.get_current_target = lambda: GPUTarget("cuda", 90, 32)
    driver.utils.get_device_properties = lambda device: {"max_shared_mem": 2**17}
    driver.utils.load_binary = lambda *_: (1, 1, 0, 0, 1024)
    triton.runtime.driver.set_active(driver)
    entry.kernel = lambda op: lambda args, device: entry.launcher_of(op)(args)


def host_time() -> Table:
    table, one = Table("Work", "Host time, µs", "In bare launches"), torch.zeros(1)
    with tempfile.TemporaryDirectory() as folder:
        _install_idle_driver(folder)
        for name, build in BUILDERS.items():
            workload = build(SyntheticData(vocab=1024, history_length=64), 32, CPU, torch.bfloat16)
            runs = {"ours": Contender(workload.ours().run), "bare": Contender(lambda: _bare[(1,)](one))}
            times = time_interleaved(runs, CPU, 0.3)
            table.add(name, median(times["ours"]), ratio(times["ours"], times["bare"]))
    return table
