"""Checks that the shards cover the vocabulary exactly once. Each rank's place travels with every step."""

import torch
from torch import Tensor

PLACE_SIZE = 3
_RULE = "the ranks' shards must cover the ids below vocab_size exactly once"


def place_of(like: Tensor, start: int, width: int, size: int) -> Tensor:
    """(first id, end, vocab_size) without the padding. Filled in, since a graph cannot copy from the host."""
    place = (min(start, size), min(start + width, size), size)
    return torch.cat([like.new_full((1,), value, dtype=torch.float32) for value in place])


def after_layout_check(value: Tensor, places: Tensor) -> Tensor:
    """A copy of `value`, so that no graph can use it before the check."""
    starts, ends, sizes = places.long().unbind(1)
    shared = torch.minimum(ends, ends[:, None]) - torch.maximum(starts, starts[:, None])
    # Each shard shares its own width with itself.
    sound = (sizes == shared.clamp(min=0).sum()) & (sizes == (ends - starts).sum()) & (starts >= 0)
    checked: Tensor = _require(value, sound.all(), places)
    return checked


@torch.library.custom_op("specops_shards::require_layout", mutates_args=())
def _require(value: Tensor, sound: Tensor, places: Tensor) -> Tensor:
    if places.device.type != "cpu":
        torch._assert_async(sound, _RULE)
    elif not sound:
        held = [f"rank {rank} has {a} to {b} of {size}" for rank, (a, b, size) in enumerate(places.long().tolist())]
        raise ValueError(f"{_RULE}, with no gap or overlap, but {', '.join(held)}")
    return value.clone()


_require.register_fake(lambda value, sound, places: torch.empty_like(value))
