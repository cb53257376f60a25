"""Which kernels serve which device. Nothing here ever falls back to another backend."""

import functools
import importlib
import os
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from torch_specops import _C, reference

# A kernel takes an op's checked arguments and its allocated outputs, by name, and fills the outputs. It may return
# a quicker kernel for later calls that differ from this one only in their tensors' addresses.
Kernel = Callable[[dict[str, Any], torch.device], "Kernel | None"]

_CPU_BACKENDS = ("cpu", "reference", "triton", "npu-host")
_ENTRY_MODULES = {
    "triton": "torch_specops.triton_kernels.entry",
    "npu": "torch_specops.csrc_npu.entry",
    "npu-host": "torch_specops.csrc_npu.entry",
}
# The value checks need only the shapes of these, so SPECOPS_CHECK leaves them on the device.
_SHAPE_ONLY = ("logits", "logprobs", "draft_probs", "draft_logits", "fields", "kept_fields")


def _setting(name: str, choices: tuple[str, ...]) -> str:
    value = os.environ.get(name) or choices[0]
    if value not in choices:
        raise ValueError(f"{name}={value} is not one of {', '.join(choices)}")
    return value


CPU_BACKEND = _setting("SPECOPS_BACKEND", _CPU_BACKENDS)
CHECK_VALUES = _setting("SPECOPS_CHECK", ("0", "1")) == "1"
_C.use_instruction_set(_setting("SPECOPS_ISA", _C.instruction_sets()))


def backend_for(device_type: str) -> str:
    """The name of the backend that serves tensors of this device type."""
    backend = {"cpu": CPU_BACKEND, "cuda": "triton", "npu": "npu"}.get(device_type)
    if backend is None:
        raise ValueError(
            f"there are no kernels for {device_type!r} devices, only for cpu, cuda (NVIDIA, AMD) and npu (Ascend)"
        )
    return backend


@functools.cache
def kernel_for(op: str, device_type: str) -> Kernel:
    """The kernel of `op` for this device type; its backend is imported on first use."""
    backend = backend_for(device_type)
    if backend == "cpu":
        return functools.partial(_run_on_host, op, None)
    if backend == "reference":
        kernel = _reference_kernel(op)
    else:
        kernel = importlib.import_module(_ENTRY_MODULES[backend]).kernel(op)

    return _with_checks(op, kernel, always=backend == "reference")


def require_kernels(op: str) -> None:
    """The accelerators' kernels cannot be imported everywhere, so the test suite looks for those."""
    if op not in _C.ops():
        raise ImportError(f"{op} needs a host kernel of that name; is the extension out of date?")


def _run_on_host(op: str, layouts: object, args: dict[str, Any], device: torch.device) -> Kernel | None:
    read = _C.run(op, args, torch.get_num_threads(), False, layouts)
    return None if read is None else functools.partial(_run_on_host, op, read)


def _with_checks(op: str, kernel: Kernel, always: bool = False) -> Kernel:
    def checked(args: dict[str, Any], device: torch.device) -> Kernel | None:
        if CHECK_VALUES or always:
            _check_values(op, args)
        quicker = kernel(args, device)
        return quicker and _with_checks(op, quicker)

    return checked


def _check_values(op: str, args: dict[str, Any]) -> None:
    """Raise the host kernel's error for a wrong value. Waits for the device."""
    # Whether a step overruns its history depends on the tokens that it keeps.
    unread = () if op == "decode_step_" else _SHAPE_ONLY
    copies = {
        name: value.to("cpu", copy=True) if isinstance(value, torch.Tensor) and name not in unread else value
        for name, value in args.items()
    }
    _C.run(op, copies, 1, True, None)


def _reference_kernel(op: str) -> Kernel:
    inputs = {argument.name for argument in getattr(torch.ops.specops, op).default._schema.arguments}

    def kernel(args: dict[str, Any], device: torch.device) -> None:
        results = getattr(reference, op)(**{name: args[name] for name in inputs})
        outputs = [value for name, value in args.items() if name not in inputs]
        for output, result in zip(tree_leaves(outputs), [] if results is None else tree_leaves(results), strict=True):
            output.copy_(result)

    return kernel
