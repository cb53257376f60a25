"""Reads the public call's arguments, and connects the sharded step to torch.distributed."""

from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.distributed import _functional_collectives as collectives
from torch.distributed.tensor import DTensor

from torch_specops.distributed.agreement import refuse
from torch_specops.distributed.step import sharded_step_
from torch_specops.ops import OPS
from torch_specops.ops._checks import Args
from torch_specops.ops.decode_step import Decoded, require_real_masks
from torch_specops.step import Controls, History, Sampling, Stops, unless_ended

# The second name is the older, and deprecated where the first exists.
_all_gather = getattr(collectives, "all_gather_single", None) or collectives.all_gather_tensor
_DEFAULTS = {name: value for name, value in OPS["decode_step_"].defaults.items() if name != "logits"}
_DEFAULTS["max_top_k"] = None
_REQUIRED = OPS["decode_step_"].required[1:]


def decode_step_(
    shard: Tensor,
    *arguments: Any,
    vocab_start: int | None = None,
    vocab_size: int | None = None,
    group: Any = None,
    ended: Tensor | None = None,
    max_top_k: int | None = None,
    **keywords: Any,
) -> Decoded:
    """`decode_step_` on this rank's columns of the logits. Every rank gets its results and extends its own history.

    All ranks must call it together, with shards of one dtype and the same other arguments. If the small ones differ,
    or one rank's are wrong, all fail and write nothing. Ids, masks and noise are those of the whole vocabulary.

    Args:
        shard: [R, columns], only read. Or a DTensor that is sharded on its last dimension, which gives `vocab_start`,
            `group` and the default of `vocab_size`.
        arguments: with `keywords`, the step's other arguments: flat, as `torch.ops.specops.decode_step_` takes them, or
            in groups, as `torch_specops.decode_step_` does. There can be no `draft_probs` or `draft_logits`.
        vocab_start: the id of the shard's first column.
        vocab_size: the number of tokens. Columns from this id on are padding.
        group: the ranks that share the vocabulary, in any order. Default: all.
        ended: as in `torch_specops.decode_step_`.
        max_top_k: a bound on every `top_k`, at most 1024, which saves collectives. A request that has `top_p` without
            `top_k` counts as `vocab_size`, and a greedy one does not count.
    """
    if isinstance(shard, DTensor):
        if vocab_start is not None or group is not None:
            raise ValueError("a DTensor already gives vocab_start and group; pass neither")
        vocab_size = shard.shape[-1] if vocab_size is None else vocab_size
        shard, vocab_start, group = _local_part(shard)
    ranks: Any = dist.group.WORLD if group is None else group

    def gather(message: Tensor) -> Tensor:
        return _arrived(_all_gather(message[None], 0, ranks))

    def all_reduce(message: Tensor) -> Tensor:
        return _arrived(collectives.all_reduce(message, "sum", ranks))

    try:
        if vocab_start is None or vocab_size is None:
            raise TypeError("vocab_start and vocab_size are needed, unless the logits are a DTensor")
        step = bind_step(arguments, keywords | {"max_top_k": max_top_k})
    except (TypeError, ValueError):
        if ranks is not None:
            refuse(gather, shard)
        raise
    rest = vocab_start, vocab_size, gather, all_reduce
    return unless_ended(lambda **own: sharded_step_(shard, own, *rest), ended, **step)


def _arrived(result: Tensor) -> Tensor:
    return result.wait() if isinstance(result, collectives.AsyncCollectiveTensor) else result


def bind_step(arguments: tuple[Any, ...], keywords: Args) -> Args:
    """Every argument of the flat op but the logits, and `max_top_k`, by name."""
    if len(arguments) > len(_REQUIRED):
        raise TypeError(f"decode_step_ takes at most {len(_REQUIRED)} positional arguments after the logits")
    step: Args = {}
    for name, value in [*zip(_REQUIRED, arguments, strict=False), *keywords.items()]:
        given = value._asdict() if isinstance(value, History | Sampling | Stops | Controls) else {name: value}
        for own, tensor in given.items():
            if tensor is None:
                continue
            if own in step or own not in _DEFAULTS:
                raise TypeError(f"decode_step_ got {'a second' if own in step else 'the unknown argument'} {own}")
            step[own] = tensor
    if missing := [name for name in _REQUIRED if name not in step]:
        raise TypeError(f"decode_step_ needs {', '.join(missing)}")
    if "draft_probs" in step or "draft_logits" in step or step.get("block"):
        raise ValueError(
            "a sharded step takes no draft_probs or draft_logits, and so no block=True; leave them out, which is exact "
            "for any drafts, or gather the logits"
        )
    require_real_masks(_DEFAULTS | step)
    return _DEFAULTS | step


def _local_part(logits: DTensor) -> tuple[Tensor, int, Any]:
    """(this rank's columns, the id of the first, the ranks that hold the others)."""
    mesh, placements = logits.device_mesh, logits.placements
    split = [dim for dim, placement in enumerate(placements) if not placement.is_replicate()]
    split = [dim for dim in split if mesh.size(dim) > 1] or split[-1:]
    if len(split) != 1 or not (placements[split[0]].is_shard(logits.ndim - 1) or placements[split[0]].is_shard(-1)):
        raise ValueError(f"the logits must be sharded on their last dimension alone, but have {placements}")
    columns = -(-logits.shape[-1] // mesh.size(split[0]))
    return logits.to_local(), columns * mesh.get_local_rank(split[0]), (mesh, split[0])
