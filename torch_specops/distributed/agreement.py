"""The step's first collective, on which the ranks check each other: all go on, or all fail with nothing written.

Its size follows from the number of rows alone. So it pairs up even where the ranks' later collectives would not, and a
rank that cannot make its step still takes part. What does not fit goes in a second one.
"""

import math
from typing import Any

import torch
from torch import Tensor

from torch_specops.distributed.digests import DIGESTED
from torch_specops.distributed.exchange import Collective, exchange
from torch_specops.distributed.layout import PLACE_SIZE, after_layout_check
from torch_specops.limits import SHARD_LEADERS, SPARE_LEADERS
from torch_specops.ops.shard_stages import edit_shard, edited_copy

_RULE = "every rank must be given the same valid arguments"
# A row's leaders, the number of their ties, and whether it has held a stop id.
_ROW_SIZE = SHARD_LEADERS + SPARE_LEADERS + 2
# Whether a rank refuses, 1 + the parameter slot of a `top_k` past its bound or else 0, and its digests.
_CLAIMS = 2 + len(DIGESTED)
_REFUSAL_BYTES = 512


def first_exchange(
    gather: Collective, parts: dict[str, Tensor], place: Tensor, past_bound: Tensor, digests: Tensor, refusal: Tensor
) -> dict[str, Tensor]:
    """`exchange` for parts of shape [R, ...]. No graph can use one before the checks."""
    rows = len(next(iter(parts.values())))
    spare = _ROW_SIZE - sum(math.prod(part.shape[1:]) for part in parts.values())

    def checked(message: Tensor) -> Tensor:
        fitted = torch.nn.functional.pad(message, (0, rows * spare))
        gathered = gather(torch.cat([refusal[:1].float(), past_bound, digests, place, fitted]))
        claims, places, own = gathered.split([_CLAIMS, PLACE_SIZE, rows * _ROW_SIZE], 1)
        sound = (claims == claims[0]).all() & (claims[0, :2] == 0).all()
        value = own[:, : len(message)] if spare >= 0 else message[rows * _ROW_SIZE :]
        value = after_layout_check(_require(value, sound, claims, refusal), places)
        return value if spare >= 0 else torch.cat([own, gather(value)], 1)

    return exchange(checked, parts)


def refuse(gather: Collective, shard: Tensor) -> None:
    """In place of the first collective, for a rank that is about to raise."""
    size = _CLAIMS + PLACE_SIZE + math.prod(shard.shape[:-1]) * _ROW_SIZE
    gather(torch.ones(size, dtype=torch.float32, device=shard.device))


def edit_or_refusal(shard: Tensor, **arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    """`edit_shard`, and zeros. A graph cannot catch a wrong value's error, so there its text takes their place."""
    if torch.compiler.is_compiling():
        results: tuple[Tensor, Tensor, Tensor] = torch.ops.specops_shards.edit_or_refusal(shard, **arguments)
        return results
    return _edit(shard, **arguments)


def _edit(shard: Tensor, *positional: Any, **keywords: Any) -> tuple[Tensor, Tensor, Tensor]:
    edited, rows = edit_shard(shard, *positional, **keywords)
    return edited, rows, shard.new_zeros(_REFUSAL_BYTES, dtype=torch.uint8)


def _edit_or_refusal(shard: Tensor, *positional: Any, **keywords: Any) -> tuple[Tensor, Tensor, Tensor]:
    try:
        return _edit(shard, *positional, **keywords)
    except ValueError as error:
        shape, dtype = edited_copy(shard, positional[-2], keywords)
        text = str(error).encode()[:_REFUSAL_BYTES].ljust(_REFUSAL_BYTES, b"\0")
        return (
            shard.new_full(shape, -math.inf, dtype=dtype),
            shard.new_tensor([-1, 0, 0], dtype=torch.int32).repeat(len(shard), 1),
            shard.new_tensor(list(text), dtype=torch.uint8),
        )


_library = torch.library.Library("specops_shards", "FRAGMENT")
_arguments = str(torch.ops.specops.edit_shard.default._schema).removeprefix("specops::edit_shard").partition(" -> ")[0]
_library.define(f"edit_or_refusal{_arguments} -> (Tensor, Tensor, Tensor)", tags=(torch.Tag.pt2_compliant_tag,))
_library.impl("edit_or_refusal", _edit_or_refusal, "CompositeExplicitAutograd")
torch.library.register_fake("specops_shards::edit_or_refusal", _edit, lib=_library)


@torch.library.custom_op("specops_shards::require_agreement", mutates_args=())
def _require(value: Tensor, sound: Tensor, claims: Tensor, refusal: Tensor) -> Tensor:
    if claims.device.type != "cpu":
        torch._assert_async(sound, f"{_RULE}, with top_k within max_top_k")
    elif not sound:
        raise ValueError(bytes(refusal.tolist()).rstrip(b"\0").decode(errors="ignore") or _difference(claims))
    return value.clone(memory_format=torch.contiguous_format)


_require.register_fake(lambda value, sound, claims, refusal: value.new_empty(value.shape))


def _difference(claims: Tensor) -> str:
    if refusing := claims[:, 0].nonzero().flatten().tolist():
        return f"{_RULE}, but rank {refusing[0]} refused its own; its error says why"
    if past := claims[:, 1].nonzero().flatten().tolist():
        name = f"top_k[{int(claims[past[0], 1]) - 1}] on rank {past[0]}"
        return f"{name} is past max_top_k; a request that has top_p without top_k counts as vocab_size"
    column, rank = (claims != claims[0]).T.nonzero()[0].tolist()
    return f"{_RULE}, but ranks 0 and {rank} differ in {DIGESTED[column - 2]}"
