"""A Triton driver whose device is this process: each program of a launch is one call into a shared library."""

import ctypes
import hashlib
import re
import tempfile
from pathlib import Path
from typing import Any

import triton
from triton.backends import Backend, backends
from triton.backends.ascend.compiler import AscendBackend
from triton.backends.compiler import GPUTarget

from torch_specops.csrc_npu.host import lowering

_SCALARS = {"i1": ctypes.c_bool, "i32": ctypes.c_int32, "i64": ctypes.c_int64, "fp32": ctypes.c_float}
_VERSION = hashlib.sha256(Path(lowering.__file__).read_bytes() + lowering.RUNTIME.read_bytes()).hexdigest()


def install() -> None:
    """Make `kernel[grid](cpu_tensors)` run on the host, in this process."""
    backends["ascend"] = Backend(HostBackend, HostDriver)
    triton.runtime.driver.set_active(HostDriver())


class HostBackend(AscendBackend):  # type: ignore[misc]
    """The vendor's compiler with its last stage, the device's code generator, replaced."""

    def add_stages(self, stages: dict[str, Any], options: Any) -> None:
        super().add_stages(stages, options)
        stages["npubin"] = _build

    def pack_metadata(self, metadata: Any) -> None:
        return None

    def hash(self) -> str:
        return f"specops-host-{_VERSION}"


def _build(lowered_ir: str, metadata: dict[str, Any]) -> bytes:
    metadata.update(name=re.findall(r"func\.func @(\w+)", lowered_ir)[0], shared=0)
    return lowering.build_library(lowered_ir)


class HostLauncher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self.types = [None if name in source.constants else kind for name, kind in source.signature.items()]

    def __call__(self, *launch: Any) -> None:
        (programs, _, _, _, function), values = launch[:5], launch[9:]
        # The first two parameters are the device's lock and workspace buffers, which vector kernels do not use.
        arguments: list[Any] = [_memref(0), _memref(0)]
        for kind, value in zip(self.types, values, strict=True):
            if kind is not None:
                arguments.append(_memref(value.data_ptr()) if kind.startswith("*") else _SCALARS[kind](value))
        # Last program first, so that a kernel cannot come to rely on the natural order.
        for program in reversed(range(programs)):
            function(*arguments, programs, 1, 1, program, 0, 0)


def _memref(address: int) -> Any:
    """MLIR's descriptor of a buffer: two pointers, the offset, a size that nothing reads, and the stride."""
    return (ctypes.c_int64 * 5)(address, address, 0, 0, 1)


class HostDriver:
    launcher_cls = HostLauncher

    def __init__(self) -> None:
        self.utils = self

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_current_target(self) -> Any:
        return GPUTarget("npu", "Ascend910B1", 0)

    def get_device_properties(self, device: int) -> dict[str, int]:
        return {"max_shared_mem": 0, "num_vectorcore": 48}

    def load_binary(self, name: str, binary: bytes, shared: int, device: int) -> tuple[Any, Any, int, int]:
        # The loader knows a library by its path, so the path must not come round again.
        with tempfile.NamedTemporaryFile(prefix=hashlib.sha256(binary).hexdigest(), suffix=".so") as file:
            file.write(binary)
            file.flush()
            library = ctypes.CDLL(file.name)
        return library, getattr(library, f"_mlir_ciface_{name}"), 0, 0
