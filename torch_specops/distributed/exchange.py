"""What ranks send each other: a few fp32 values for each row. Ids and counts fit, since they end at 2**24."""

from collections.abc import Callable

import torch
from torch import Tensor

# Turns each rank's [n] into everyone's [ranks, n].
Gather = Callable[[Tensor], Tensor]


def exchange(gather: Gather, parts: dict[str, Tensor]) -> dict[str, Tensor]:
    """One collective. Each part comes back with the ranks as a new first dimension."""
    gathered = gather(torch.cat([part.float().flatten() for part in parts.values()]))
    pieces = gathered.split([part.numel() for part in parts.values()], 1)
    return {
        name: piece.reshape(len(gathered), *part.shape)
        for (name, part), piece in zip(parts.items(), pieces, strict=True)
    }


def sum_over_ranks(values: Tensor) -> Tensor:
    """In a fixed order. That of a reduction is autotuned under Inductor, by each rank for itself."""
    while len(values) > 1:
        half = len(values) // 2
        pairs = values[:half] + values[half : 2 * half]
        values = torch.cat([pairs, values[-1:]]) if len(values) % 2 else pairs
    return values[0]
