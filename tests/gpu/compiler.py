"""A pytest plugin under which the ops compile their kernels for a GPU that is not there, and run nothing.

CPU tensors go through the real launchers and Triton's real specialisation and cache; only the launch is left out.
"""

import os

os.environ |= {"SPECOPS_BACKEND": "triton", "TRITON_INTERPRET": "0", "TRITON_DISABLE_LINE_INFO": "1"}

import re
import subprocess
import tempfile
from types import SimpleNamespace
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget

from tests.gpu.roomy_stack import on_roomy_stack
from torch_specops.triton_kernels import entry, launches

TARGETS = {
    "sm_80": GPUTarget("cuda", 80, 32),
    "sm_90": GPUTarget("cuda", 90, 32),
    "sm_100": GPUTarget("cuda", 100, 32),
    "gfx942": GPUTarget("hip", "gfx942", 64),
}
_state = SimpleNamespace(target="sm_90", kernels=[])


def compiled_for(target, function, *args, **kwargs):
    """The distinct kernels that `function` would launch on this target."""
    _state.target, _state.kernels = target, []
    with mock.patch.object(launches, "IS_NVIDIA", TARGETS[target].backend == "cuda"):
        on_roomy_stack(function, *args, **kwargs)
    return list({kernel.hash: kernel for kernel in _state.kernels}.values())


def resources(kernel):
    """(registers of a thread, bytes that it spills or otherwise keeps in memory)."""
    if "amdgcn" in kernel.asm:
        names = ("vgpr_count", "vgpr_spill_count", "private_segment_fixed_size")
        registers, spilled, private = (_number(rf"\.{name}: +", kernel.asm["amdgcn"]) for name in names)
        return registers, 4 * spilled + private
    usage = _inspect(kernel, triton.knobs.nvidia.cuobjdump.path, "-res-usage")
    return _number("REG:", usage), _number("STACK:", usage) + _number("LOCAL:", usage)


def chains_clamps(kernel):
    """Whether one VIMNMX.RELU feeds another, which ptxas before 13.4 can get wrong on sm_90 (NVIDIA/cccl 11306)."""
    clamped, listing = set(), _inspect(kernel, triton.knobs.nvidia.nvdisasm.path, "-c")
    for opcode, result, operands in re.findall(r"([A-Z][\w.]+) (R\d+),([^;]*);", listing):
        if not opcode.startswith("VIMNMX.RELU"):
            clamped.discard(result)
        elif clamped.intersection(re.findall(r"\bR\d+", operands)):
            return True
        else:
            clamped.add(result)
    return False


def _inspect(kernel, *command):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        return subprocess.check_output([*command, cubin.name], text=True)


def _number(label, text):
    return int(re.search(label + r"(\d+)", text)[1])


def _compile_only(function, *args, warmup, run=triton.JITFunction.run, **kwargs):
    _state.kernels.append(run(function, *args, warmup=True, **kwargs))


triton.JITFunction.run = _compile_only
entry.kernel = lambda op: lambda args, device: entry.launcher_of(op)(args)
# Triton keeps one cache of kernels for each device, so each target is a device.
triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_device=lambda: _state.target,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: TARGETS[_state.target],
    )
)


def pytest_report_header():
    return f"Triton {triton.__version__}, compiling only"
