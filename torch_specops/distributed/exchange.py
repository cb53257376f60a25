"""What ranks send each other: a few fp32 values for each row. Ids and counts fit, since they end at 2**24."""

from collections.abc import Callable

import torch
from torch import Tensor

# An all-gather turns each rank's [n] into everyone's [ranks, n], and an all-reduce turns any shape into its sum.
Collective = Callable[[Tensor], Tensor]


def exchange(gather: Collective, parts: dict[str, Tensor]) -> dict[str, Tensor]:
    """One collective. Each part comes back with the ranks as a new first dimension."""
    gathered = gather(torch.cat([part.float().flatten() for part in parts.values()]))
    pieces = gathered.split([part.numel() for part in parts.values()], 1)
    return {
        name: piece.reshape(len(gathered), *part.shape)
        for (name, part), piece in zip(parts.items(), pieces, strict=True)
    }
