"""Compiles the kernels of the example engine's iteration for an H100. It must be the first to import Triton."""

# isort: off
from tests.gpu.compiler import compiled_for, resources

# isort: on
from benchmarks.gpu_iteration import recorded_iteration
from benchmarks.table import Table
from torch_specops.bench import HeavyTailedData

# What one multiprocessor of sm_90 holds. A warp's registers come in units of 256, from one of four equal parts.
_REGISTERS, _WARPS, _PROGRAMS, _SHARED_BYTES, _RESERVED_BYTES = 65_536, 64, 32, 228 * 1024, 1024


def _resident_programs(registers: int, warps: int, shared: int) -> int:
    by_registers = _REGISTERS // 4 // (-(-32 * registers // 256) * 256) * 4 // warps
    return min(by_registers, _WARPS // warps, _PROGRAMS, _SHARED_BYTES // (shared + _RESERVED_BYTES))


def registers_and_occupancy() -> Table:
    table = Table("Op", "Kernel", "Warps", "Registers", "Spilled bytes", "Resident programs", "Occupancy")
    # Sizes select no kernel, and these caches are too many for the smaller of the two that move entries.
    for call in {call.op: call for call in recorded_iteration(HeavyTailedData(264, 8, 24), 2)}.values():
        for kernel in compiled_for("sm_90", call.ours().run):
            (registers, spilled), warps = resources(kernel), kernel.metadata.num_warps
            programs = _resident_programs(registers, warps, kernel.metadata.shared)
            name, occupancy = kernel.name.removesuffix("_kernel"), f"{programs * warps / _WARPS:.0%}"
            table.add(call.op, name, warps, registers, spilled, programs, occupancy)
    return table
