"""Takes the Ascend kernels through the front end of upstream Triton, which triton-ascend's next releases are built on.

    python -m tests.npu.front_end

That checks their syntax, types and shapes, and nothing of the Ascend compiler. Nothing runs.
"""

import os

os.environ |= {"SPECOPS_BACKEND": "npu-host", "TRITON_INTERPRET": "0"}

from types import SimpleNamespace
from unittest import mock

import triton
from triton._C.libtriton import ir
from triton.backends import backends
from triton.backends.compiler import GPUTarget
from triton.compiler.compiler import make_backend

with mock.patch.dict(backends, ascend=None):
    from torch_specops.triton_kernels.portable.lanes import ASCEND

from tests.gpu.roomy_stack import on_roomy_stack
from tests.npu.launches import CALLS, launched
from tests.ops.calls import as_tensors
from torch_specops.csrc_npu import device

# Any target serves, since the front end's IR is the same for all.
TARGET = GPUTarget("cuda", 90, 32)


def to_ir(source, target, options):
    backend, context = make_backend(target), ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    parsed = backend.parse_options(options)
    module = source.make_ir(
        target, parsed, backend.get_codegen_implementation(parsed), backend.get_module_map(), context
    )
    assert module.verify(), source.name
    return mock.Mock(spec=["run", "function", "packed_metadata", "launch_metadata", "kernel"], kernel=source.name)


def main():
    assert ASCEND
    cores = SimpleNamespace(get_device_properties=lambda index: {"num_vectorcore": 48})
    where = {"get_current_device": lambda: 0, "get_current_stream": lambda index: 0}
    triton.runtime.driver.set_active(SimpleNamespace(utils=cores, get_current_target=lambda: TARGET, **where))
    triton.compiler.compile, device._host_triton = to_ir, lambda: triton
    names = set()
    for op, args in CALLS.items():
        kernels = on_roomy_stack(launched, op, as_tensors(args, "cpu"))
        assert kernels, op
        names |= {each.kernel for each in kernels}
    print(f"{len(names)} Ascend kernels pass the front end of Triton {triton.__version__}")


if __name__ == "__main__":
    main()
