"""Compiles a kernel's lowered IR to HIVM, the device's last IR before machine code, and reads the result."""

import json
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from triton._C.libtriton import ir, llvm

from torch_specops.csrc_npu.host.lowering import VENDOR_ROOT

TARGETS = ("Ascend910B1", "Ascend910B4", "Ascend910_9391")
# What triton-ascend passes for these targets.
_OPTIONS = (
    "--enable-auto-multi-buffer=True",
    "--enable-auto-bind-sub-block=True",
    "--enable-hfusion-compile=true",
    "--enable-hivm-compile=true",
    "--enable-triton-kernel-compile=true",
)
# The wheel lacks hivmc, the code generator, so even a good run ends in these complaints.
_EXPECTED_OUTPUT = re.compile(r"hivmc|Failed to run BiShengIR pipeline")
# The vector core's library for all three targets.
_LIBRARY = VENDOR_ROOT / "lib/meta_op.aiv.c220.bc"


class DeviceCompileError(Exception):
    pass


class Hivm(NamedTuple):
    text: str
    buffer_share: float
    """The most of the on-chip buffer that is live at one time, double buffers included."""

    def calls(self):
        return set(re.findall(r"call @(\w+)", self.text))

    def lane_loops(self):
        """(lanes, loops around it) of each vector op that became a scalar loop. Only those count in `index`."""
        found, enclosing = [], []
        for line in self.text.splitlines():
            code = line.lstrip()
            indent = len(line) - len(code)
            if not code.startswith(("^", "} do")):
                enclosing = [outer for outer in enclosing if outer < indent]
            if lanes := re.search(r"scf\.for %\w+ = %c\d+(?:_\d+)? to (%\w+) step %c1(?:_\d+)? ", code):
                found.append((lanes[1].removeprefix("%c"), len(enclosing)))
            if re.search(r"scf\.(for|while) ", code):
                enclosing.append(indent)
        return found

    def full_barriers(self):
        """Each waits for every pipe of the core, so a later stage sees what an earlier one stored."""
        return self.text.count("pipe_barrier[<PIPE_ALL>]")

    def scalar_writes_to_global_memory(self):
        """These would pass through a core's own cache, where cores that share a line overwrite each other."""
        return re.findall(r"memref\.store .*address_space<gm>", self.text)


def compile_for_device(lowered_ir, target):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.mlir").write_text(re.sub(r', mix_mode = "\w+"', "", lowered_ir))
        command = [VENDOR_ROOT / "bin/bishengir-compile", "kernel.mlir", f"--target={target}", *_OPTIONS]
        run = subprocess.run(
            [*command, "--enable-memory-display=true", f"--save-temps={folder}", "-o", "kernel"],
            cwd=folder,
            env={"PATH": str(VENDOR_ROOT / "bin")},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        complaints = [line for line in run.stdout.splitlines() if not _EXPECTED_OUTPUT.search(line)]
        result = Path(folder, "module.hivm.opt.mlir")
        if complaints or not result.exists():
            raise DeviceCompileError("\n".join(complaints[:20]) or run.stdout)
        text = result.read_text()
        capacity = int(re.search(r'"UB_SIZE", (\d+)', text)[1])
        return Hivm(text, _most_live_bits(Path(folder, "memory_info_aiv.json")) / capacity)


def _most_live_bits(plan):
    buffers = [buffer for record in json.loads(plan.read_text())["Record"] for buffer in record["memory_info_array"]]
    # Buffers that the planner gave one address at one time are one piece of memory.
    return max(
        sum(
            {
                offset: buffer["extent"]
                for buffer in sorted(buffers, key=lambda buffer: buffer["extent"])
                if buffer["life_time_in_ir"][0] <= time <= buffer["life_time_in_ir"][1]
                for offset in buffer["offset"]
            }.values()
        )
        for time in {buffer["life_time_in_ir"][0] for buffer in buffers}
    )


def unsigned_vector_shifts(lowered_ir):
    """The device compiler turns these into signed shifts, while the host gets them right."""
    return re.findall(r"arith\.shrui .*tensor<.*", lowered_ir)


def undefined(names):
    """Those of the functions that the vendor's library does not define, found by linking against it."""
    prefix = "_mlir_ciface_"
    with tempfile.NamedTemporaryFile("w", suffix=".mlir") as source:
        source.write("\n".join(f"llvm.func @{prefix}{name}()" for name in names))
        source.flush()
        mlir_context, llvm_context = ir.context(), llvm.context()
        ir.load_dialects(mlir_context)
        module = llvm.to_module(ir.parse_mlir_module(source.name, mlir_context), llvm_context)
    llvm.link_extern_libs(module, [str(_LIBRARY)])
    defined = {function.name for function in module.get_functions() if not function.is_declaration()}
    del module
    return {name for name in names if prefix + name not in defined}
