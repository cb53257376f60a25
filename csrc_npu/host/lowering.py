"""Turns triton-ascend's lowered IR, the input of the device compiler, into a shared library for this machine."""

import platform
import re
import subprocess
import tempfile
from pathlib import Path

import ascendnpuir
from triton._C.libtriton import ir, llvm

VENDOR_ROOT = Path(ascendnpuir.__file__).parent
RUNTIME = Path(__file__).with_name("runtime.c")

_PASSES = (
    "convert-elementwise-to-linalg",
    "empty-tensor-to-alloc-tensor",
    "one-shot-bufferize=allow-return-allocs-from-loops=true",
    "buffer-deallocation-pipeline",
    "convert-bufferization-to-memref",
    "convert-linalg-to-loops",
    "expand-strided-metadata",
    "lower-affine",
    "convert-scf-to-cf",
    "llvm-request-c-wrappers",
    "convert-math-to-llvm",
    "convert-arith-to-llvm",
    "convert-index-to-llvm",
    "finalize-memref-to-llvm",
    "convert-cf-to-llvm",
    "convert-func-to-llvm",
    "reconcile-unrealized-casts",
)


def build_library(lowered_ir: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        source, dialect, assembly, library = (Path(folder, name) for name in ("in.mlir", "llvm.mlir", "k.s", "k.so"))
        # The host finishes each instruction before the next, so a barrier has nothing to wait for.
        source.write_text(re.sub(r"(?m)^ *gpu\.barrier\b.*$", "", lowered_ir))
        _run(VENDOR_ROOT / "bin/bishengir-opt", source, *(f"--{name}" for name in _PASSES), "-o", dialect)
        assembly.write_text(_assemble(dialect))
        _run("cc", "-shared", "-fPIC", "-O1", assembly, RUNTIME, "-lm", "-Wl,-z,defs", "-o", library)
        return library.read_bytes()


def _assemble(dialect: Path) -> str:
    llvm.init_targets()
    mlir_context, llvm_context = ir.context(), llvm.context()
    ir.load_dialects(mlir_context)
    mlir_context.disable_multithreading()
    module = llvm.to_module(ir.parse_mlir_module(str(dialect), mlir_context), llvm_context)
    triple = f"{platform.machine()}-unknown-linux-gnu"
    assembly: str = llvm.translate_to_asm(str(module), triple, "", "", [], False, False)
    return assembly


def _run(*command: str | Path) -> None:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{result.stderr}")
