"""Launches on a GPU, and replays them for later calls with the same signature.

Triton's own path binds, specialises and looks up every argument anew, which costs far more than the launch. A replay
allocates all scratch at once and hands the compiled kernels their addresses.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from torch_specops.triton_kernels.portable.launch import Args, Call, cdiv

# Far inside the limits of both vendors; AMD's is 2**32 threads in all.
MAX_PROGRAMS = 2**16
# Several waves on the largest GPUs, so that the last, partly empty one costs little.
FULL_GRID = 8192
IS_NVIDIA = torch.version.hip is None
_SCRATCH_ALIGNMENT = 256
_OPTIONS = {
    # A fused multiply-add would skip a rounding that the ops define.
    "enable_fp_fusion": False,
    # Hashes, Threefry and lanes that are masked off all wrap around, on which TRITON_DEBUG=1 would assert.
    "sanitize_overflow": False,
}


class _Launch(NamedTuple):
    compiled: Any
    programs: int
    bound: Args


class GpuCall(Call):
    def __init__(self, args: Args) -> None:
        super().__init__(args, MAX_PROGRAMS, FULL_GRID)
        self.args = args
        self.computed: dict[str, Callable[[Args], Any]] = {}
        self.launches: list[_Launch] = []
        self.replayable = True

    def compute(self, name: str, from_args: Callable[[Args], Any]) -> None:
        """Set a value that depends on the arguments' addresses."""
        self.replayable &= name not in self.computed
        self.computed[name], self.values[name] = from_args, from_args(self.args)

    def run(self, kernel: Any, programs: int, bound: Args, copied: bool, warps: int, registers: int) -> None:
        # Left to choose the limit, NVIDIA's assembler often spills a few registers to reach a round one.
        limit = {"maxnreg": registers} if IS_NVIDIA else {}
        compiled = kernel[(programs,)](**bound, num_warps=warps, **_OPTIONS, **limit)
        self.replayable &= compiled is not None and not copied
        self.launches.append(_Launch(compiled, programs, {name: bound[name] for name in kernel.arg_names}))

    def replay(self) -> "Replay | None":
        return Replay(self) if self.replayable and self.launches else None


class Replay:
    """Holds no tensor. Each launch picks its arguments from one list: addresses, computed values, then constants."""

    def __init__(self, call: GpuCall) -> None:
        tensors = {name: value for name, value in call.values.items() if isinstance(value, Tensor)}
        self.names = [name for name in tensors if name in call.args]
        self.offsets, self.scratch_bytes = [], 0
        for name in (scratch := [name for name in tensors if name not in call.args]):
            self.offsets.append(self.scratch_bytes)
            self.scratch_bytes += cdiv(tensors[name].nbytes, _SCRATCH_ALIGNMENT) * _SCRATCH_ALIGNMENT
        self.computed = list(call.computed.values())
        places = {name: place for place, name in enumerate([*self.names, *scratch, *call.computed])}
        self.constants: list[Any] = []
        # Triton unloads a kernel that nothing refers to, and its own cache may drop one.
        self.kernels = [launch.compiled for launch in call.launches]
        self.launches = []
        for compiled, programs, bound in call.launches:
            picked = []
            for parameter, value in bound.items():
                place = places.get(call.aliases.get(parameter, parameter))
                picked.append(len(places) + len(self.constants) if place is None else place)
                # Any other tensor stands for an absent one.
                self.constants.append(0 if isinstance(value, Tensor) else value)
            self.launches.append(
                (compiled.run, programs, compiled.function, compiled.packed_metadata, operator.itemgetter(*picked))
            )

    def __call__(self, args: Args, device: torch.device) -> None:
        driver = triton.runtime.driver.active
        if device.index not in (None, current := driver.get_current_device()):
            with torch.cuda.device(device):
                return self(args, device)
        scratch = torch.empty(size=(self.scratch_bytes,), dtype=torch.uint8, device=device)
        start, stream = scratch.data_ptr(), driver.get_current_stream(current)
        values = [args[name].data_ptr() for name in self.names]
        values += [start + offset for offset in self.offsets]
        values += [from_args(args) for from_args in self.computed]
        values += self.constants
        for run, programs, function, metadata, pick in self.launches:
            run(programs, 1, 1, stream, function, metadata, None, None, None, *pick(values))
        return None
