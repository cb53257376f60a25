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


def check_unshared(written: dict[str, Tensor], tensors: dict[str, Tensor]) -> None:
    by_storage: dict[int, list[str]] = {}
    for name, tensor in tensors.items():
        by_storage.setdefault(tensor.untyped_storage()._cdata, []).append(name)
    for names in by_storage.values():
        layouts = {name: _layout(tensors[name]) for name in names} if len(names) > 1 else {}
        for name, other in itertools.permutations(layouts, 2):
            if name in written and np.shares_memory(layouts[name], layouts[other]):
                raise ValueError(f"{name} is written in place but shares memory with {other}")


def tensors_in(args: Args) -> dict[str, Tensor]:
    """By the names that errors give them."""
    tensors: dict[str, Tensor] = {}
    for name, value in args.items():
        if isinstance(value, list | tuple):
            tensors |= {f"{name}[{index}]": tensor for index, tensor in enumerate(value)}
        elif value is not None and isinstance(value, Tensor):  # None is much quicker to test than a failing isinstance.
            tensors[name] = value
    return tensors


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
