from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes, require_tensors
from torch_specops.ops._declare import op
from torch_specops.ops._specs import ints


class Committed(NamedTuple):
    kept: Tensor
    last: Tensor
    cu_kept: Tensor


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    require_tensors(args, "caches", "computed", "blocks", "block_size")
    return {"kept": Output((size["T"],)), "last": Output((size["B"],)), "cu_kept": Output((size["B"] + 1,))}


@op(_outputs, writes=["caches", "computed"], cache_slots=ints("T"), cu_inputs=ints("B+1"), path=ints("B n"))
def commit_inputs_(
    caches: Sequence[Tensor],
    computed: Tensor,
    cache_slots: Tensor,
    cu_inputs: Tensor,
    cu_rows: Tensor,
    path: Tensor | None,
    *,
    slots: Tensor | None = None,
) -> Committed:
    """Keep the cache entries of a pass's accepted inputs, in every layer, and advance `computed` by their number.

    A request keeps its inputs before its sampling rows, and the sampling rows in `path`. Their entries move, in order,
    to its first cache slots of this pass. Nothing moves for a chain.

    Args:
        caches: [blocks, block_size, ...] each, of any dtype and strides, written in place. No two may share memory.
        computed: [S], written in place.
        cache_slots: [T], with the next two, from `prepare_inputs`.
        cu_inputs: [B+1].
        cu_rows: [B+1].
        path: [B, n] the sampling rows to keep, rising, then -1: the step's `path`. None keeps row 0, and so no draft.
        slots: [B] each request's history slot; negative keeps nothing. Default: slot b.

    Returns:
        kept: [T] int32, the kept inputs of all requests, then -1. `hidden[kept]` lines up with the shifted pass.
        last: [B] int32, each request's last kept input, or -1.
        cu_kept: [B+1] int32, where each request begins in `kept`.

    Example:
        >>> t, cache = torch.tensor, torch.tensor([[10, 11], [12, 13]])
        >>> computed, offsets = t([4]), t([0, 4])
        >>> committed = commit_inputs_([cache], computed, t([0, 1, 2, 3]), offsets, offsets, t([[0, 2, 3, -1]]))
        >>> cache.tolist(), computed.tolist(), committed.kept.tolist()
        ([[10, 12], [13, 13]], [7], [0, 2, 3, -1])
    """
