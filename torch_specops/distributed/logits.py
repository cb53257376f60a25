"""Reads and weighs a shard's logits."""

import math

import torch
from torch import Tensor

# Weights are summed as multiples of this. Inductor orders a float sum for each rank in its own way.
_UNIT = 2.0**-38


def logits_of(shard: Tensor, columns: Tensor) -> Tensor:
    """-inf for no token, and for a forced one that a neighbour holds."""
    held = columns.long().clamp(0, shard.shape[1] - 1)
    return shard.gather(1, held).float().masked_fill(held != columns, -math.inf)


def below(values: Tensor) -> Tensor:
    """The next lower fp32 values."""
    bits = values.clamp(min=torch.finfo(torch.float32).min).view(torch.int32)
    return torch.where(values > 0, bits - 1, (bits | -(2**31)) + 1).view(torch.float32)


def scaled(logits: Tensor, top: Tensor, temperature: Tensor) -> Tensor:
    # Halving first keeps the difference of two huge logits finite.
    return torch.add(top * -0.5, logits, alpha=0.5) / (temperature * 0.5)


def weights_of(logits: Tensor, factors: Tensor, lowest: Tensor, top: Tensor, temperature: Tensor) -> Tensor:
    """int64: each logit's weight times its factor, and 0 outside `lowest` to `top`. Those of a row sum within int64."""
    # A CPU's exp is slow where it underflows.
    weights = scaled(logits, top, temperature).clamp(min=-60).exp() * factors / _UNIT
    return weights.masked_fill(logits.clamp(lowest, top) != logits, 0).long()


def total_of(weights: Tensor, dim: int) -> Tensor:
    return weights.sum(dim) * _UNIT
