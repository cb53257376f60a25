"""Prepares a launch: torch_npu's device for NPU tensors, the host route for CPU tensors. Imports each on first use."""

import contextlib
import functools
import importlib
from collections.abc import Iterator
from typing import Any

import torch

# torch_npu's formats NCHW, NHWC, ND, NCDHW, NC and NCL. In any other, strides do not say where an element is.
_PLAIN_FORMATS = (0, 1, 2, 30, 35, 47)
# The tensors that may come straight from a matrix product, which is where the other formats arise.
_MODEL_OUTPUTS = ("logits", "logprobs", "draft_probs", "draft_logits")
_LISTS = ("fields", "caches", "state_caches", "values")
_INSTALL = {
    "npu": "Start from a working vllm-ascend environment, and in a clone of torch-specops run: pip install '.[npu]'",
    "npu-host": "Use an environment without Triton, and in a clone of torch-specops run: pip install '.[npu-host]'",
}


@contextlib.contextmanager
def on_device(device: torch.device, args: dict[str, Any]) -> Iterator[int]:
    """Make `device` current, since Triton launches on the current device's current stream. Gives its vector cores."""
    if device.type == "cpu":
        yield _vector_cores(_host_triton(), 0)
        return
    torch_npu, triton = _require("torch_npu", "npu"), _ascend_triton("npu")
    tensors = [(name, args.get(name)) for name in _MODEL_OUTPUTS]
    for name, tensor in [*tensors, *((own, each) for own in _LISTS for each in args.get(own, ()))]:
        if tensor is not None and (layout := torch_npu.get_npu_format(tensor)) not in _PLAIN_FORMATS:
            raise ValueError(
                f"{name} is stored in the private format {layout!r}; convert it with torch_npu.npu_format_cast(x, 2)"
            )
    with torch_npu.npu.device(device):
        yield _vector_cores(triton, device.index)


def _vector_cores(triton: Any, index: int) -> int:
    return int(triton.runtime.driver.active.utils.get_device_properties(index)["num_vectorcore"])


@functools.cache
def _host_triton() -> Any:
    triton = _ascend_triton("npu-host")
    _require("ascendnpuir", "npu-host")
    importlib.import_module("torch_specops.csrc_npu.host.driver").install()
    return triton


@functools.cache
def _ascend_triton(extra: str) -> Any:
    triton = _require("triton", extra)
    if "ascend" not in importlib.import_module("triton.backends").backends:
        raise ImportError(
            f"the Ascend kernels need triton-ascend, but this is Triton {triton.__version__} for GPUs. "
            + _INSTALL[extra]
        )
    return triton


@functools.cache
def _require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"the Ascend kernels need {module}, which failed to import ({error}). {_INSTALL[extra]}"
        ) from error
