import itertools
from collections.abc import Sequence

from torch import Tensor

from torch_specops.reference.batch import filled


def commit_inputs_(
    caches: Sequence[Tensor],
    computed: Tensor,
    cache_slots: Tensor,
    cu_inputs: Tensor,
    cu_rows: Tensor,
    path: Tensor | None,
    *,
    slots: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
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
    batch = len(cu_inputs) - 1
    kept, last = filled(computed, cache_slots.shape, -1), filled(computed, (batch,), -1)
    cu_kept, used = filled(computed, (batch + 1,), 0), 0
    for request in range(batch):
        slot = request if slots is None else int(slots[request])
        start, end = int(cu_inputs[request]), int(cu_inputs[request + 1])
        root = end - int(cu_rows[request + 1] - cu_rows[request])
        rows = [] if root == end else [0] if path is None else path[request].tolist()
        inputs = [*range(start, root), *(root + row for row in itertools.takewhile(lambda row: row >= 0, rows))]
        if slot >= 0:
            for target, source in enumerate(inputs, start):
                for cache in caches if source != target else ():
                    here, there = (divmod(int(cache_slots[i]), cache.shape[1]) for i in (source, target))
                    cache[there] = cache[here]
                kept[used] = last[request] = source
                used += 1
            computed[slot] += len(inputs)
        cu_kept[request + 1] = used
    return kept, last, cu_kept
