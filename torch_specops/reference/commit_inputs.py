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
