"""Checks on the tensors that an op writes in place."""

import itertools
import math
from types import SimpleNamespace

import numpy as np
from torch import Tensor

from torch_specops.ops._checks import Args, example


def check_writable(name: str, tensor: Tensor) -> None:
    if tensor.requires_grad:
        raise ValueError(f"{name} requires a gradient, and no op is differentiable; pass {name}.detach()")
    if _overlaps_itself(tensor):
        raise ValueError(f"{name} is written in place but overlaps itself (is it expanded?); pass a copy")


def check_unshared(name: str, args: Args) -> None:
    written = args[name]
    storage = written.untyped_storage()
    for other, value in args.items():
        if (
            value is not None  # Much quicker than a failing isinstance on Tensor.
            and isinstance(value, Tensor)
            and value.untyped_storage() is storage
            and other != name
            and np.shares_memory(_layout(written), _layout(value))
        ):
            raise ValueError(f"{name} is written in place but shares memory with {other}")


def _overlaps_itself(tensor: Tensor) -> bool:
    """Exact in one or two dimensions. With more, each must step over the smaller ones, as in any slice."""
    if type(tensor) is Tensor and tensor.is_contiguous():
        return False
    known = [(example(size), example(stride)) for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]
    if any(size is None or stride is None or size == 0 for size, stride in known):
        return False
    dims = [(size, stride) for size, stride in known if size > 1]
    if any(stride == 0 for _, stride in dims):
        return True
    if len(dims) != 2:
        dims.sort(key=lambda dim: dim[1])
        reaches = itertools.accumulate((size - 1) * stride for size, stride in dims)
        return any(stride <= reach for (_, stride), reach in zip(dims[1:], reaches, strict=False))
    (rows, row_stride), (columns, column_stride) = dims
    meeting = math.lcm(row_stride, column_stride)
    return bool(meeting < rows * row_stride and meeting < columns * column_stride)


def _layout(tensor: Tensor) -> np.ndarray:
    """An array with the tensor's addresses, never read, so that NumPy can solve for overlap on any device."""
    item = tensor.element_size()
    if tensor.numel() == 0:
        return np.empty(0)
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), True),
        "typestr": f"|V{item}",
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * item for stride in tensor.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
