"""Strided views, and copies of them that keep the memory around them."""

from collections.abc import Sequence

import torch
from torch import Tensor

# Odd, so that it is a token id or a finite float in every dtype, and shows if it is read or overwritten.
_SURROUNDING_BYTE = 0x55


def strided(tensor: Tensor, strides: Sequence[int], offset: int = 0) -> Tensor:
    """The same values with these strides, `offset` elements into a larger buffer. Stride 0 repeats the first entry.

    >>> view = strided(torch.tensor([[1, 2], [3, 4]]), (5, 2), 1)
    >>> view.tolist(), view.stride()
    ([[1, 2], [3, 4]], (5, 2))
    """
    end = offset + sum(max(size - 1, 0) * stride for size, stride in zip(tensor.shape, strides, strict=True)) + 4
    filler = 1 if tensor.dtype == torch.bool else _SURROUNDING_BYTE
    buffer = torch.full((end * tensor.element_size(),), filler, dtype=torch.uint8).view(tensor.dtype)
    view = buffer.as_strided(tensor.shape, strides, offset)
    distinct = tuple(slice(None) if stride else slice(1) for stride in strides)
    view[distinct] = tensor[distinct]
    return view


def memory_of(tensor: Tensor) -> Tensor:
    """The whole buffer that a view looks into."""
    return tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,), 0)


def copy_view(tensor: Tensor, device: torch.device | str) -> Tensor:
    return memory_of(tensor).to(device, copy=True).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def same_memory(first: Tensor, second: Tensor) -> bool:
    return torch.equal(memory_of(first).view(torch.uint8), memory_of(second).view(torch.uint8))
