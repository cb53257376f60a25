"""Finds each row's lowest surviving logit over all ranks, four bits of it with each collective."""

import math

import torch
from torch import Tensor

from torch_specops.distributed.exchange import Gather, exchange, sum_over_ranks
from torch_specops.ops.shard_stages import weigh_above

_BITS_A_ROUND = 4
# (the integer type of the same width, its bits, those of +inf)
_FORMATS = {
    torch.float32: (torch.int32, 32, 0x7F800000),
    torch.float16: (torch.int16, 16, 0x7C00),
    torch.bfloat16: (torch.int16, 16, 0x7F80),
}


def lowest_kept(
    gather: Gather,
    edited: Tensor,
    dtype: torch.dtype,
    top: Tensor,
    counted: Tensor,
    temperature: Tensor,
    filters: dict[str, Tensor],
) -> Tensor:
    """Every logit fits `dtype`. `counted` [ranks, R] says whose tokens count. An unfiltered row has temperature 0."""
    lowest = torch.full_like(top, -math.inf)

    def search(wanted: Tensor, goal: Tensor, by_mass: bool) -> Tensor:
        """The lowest logit whose larger survivors are fewer than `goal`, or weigh less than that share of all."""
        _, bits, _ = _FORMATS[dtype]
        floor = torch.where(wanted, next_to(lowest, -1), math.inf)[:, None]
        key = torch.full_like(top, -(2 ** (bits - 1)), dtype=torch.int64)
        tried = torch.arange(1, 2**_BITS_A_ROUND, device=top.device)
        for shift in range(bits - _BITS_A_ROUND, -1, -_BITS_A_ROUND):
            bounds = _value_of(key[:, None] + tried * 2**shift - 1, dtype).maximum(floor)
            with_total = by_mass and shift == bits - _BITS_A_ROUND
            own = weigh_above(
                edited, torch.cat([bounds, floor], 1) if with_total else bounds, top, temperature * by_mass
            )
            weights = sum_over_ranks(exchange(gather, {"weights": own})["weights"].where(counted[:, :, None], 0.0))
            if with_total:
                weights, goal = weights[:, :-1], goal * weights[:, -1]
            key = key + (weights >= goal[:, None]).sum(1) * 2**shift
        return torch.where(wanted, _value_of(key, dtype).maximum(lowest).minimum(top), lowest)

    is_filtered = temperature > 0
    if "min_p" in filters:
        drop = temperature * filters["min_p"].log()
        # With a large top and a small temperature, the rounding of this sum alone can admit a wrong token.
        floor = torch.where((top + drop) - top < drop, next_to(top + drop, 1), top + drop)
        lowest = torch.where(is_filtered, floor, lowest)
    if "top_k" in filters:
        lowest = search(is_filtered & (filters["top_k"] > 0), filters["top_k"].float(), by_mass=False)
    if "top_p" in filters:
        lowest = search(is_filtered & (filters["top_p"] < 1), filters["top_p"], by_mass=True)
    return lowest


def _value_of(keys: Tensor, dtype: torch.dtype) -> Tensor:
    """Keys number a dtype's values in order, with 0 for both zeros. Those past an infinity give that infinity."""
    integer, _, infinity = _FORMATS[dtype]
    magnitude = keys.abs().clamp(max=infinity).to(integer).view(dtype).float()
    return torch.where(keys < 0, -magnitude, magnitude)


def next_to(values: Tensor, direction: int) -> Tensor:
    """The neighbouring fp32 values."""
    magnitude = values.abs().view(torch.int32)
    return _value_of(torch.where(values < 0, -magnitude, magnitude).long() + direction, torch.float32)
