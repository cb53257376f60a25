from collections.abc import Sequence

from torch import Tensor

from torch_specops.reference.batch import live_requests


def commit_states_(
    state_caches: Sequence[Tensor],
    values: Sequence[Tensor],
    kept: Tensor,
    cu_kept: Tensor,
    *,
    slots: Tensor | None = None,
    computed: Tensor | None = None,
    checkpoints: Tensor | None = None,
    interval: int | None = None,
) -> None:
    for request, slot in live_requests(len(cu_kept) - 1, slots):
        inputs = kept[cu_kept[request] : cu_kept[request + 1]].tolist()
        if not inputs:
            continue
        # Each row to write, and how many of the inputs it has seen.
        targets = []
        if computed is not None and checkpoints is not None and interval is not None:
            for column, row in enumerate(checkpoints[slot].tolist()):
                seen = (column + 1) * interval - (int(computed[slot]) - len(inputs))
                targets += [(row, seen)] if row >= 0 and 0 < seen <= len(inputs) else []
        for state, value in zip(state_caches, values, strict=True):
            text = [*state[slot].clone(), *(value[i] if i >= 0 else None for i in inputs)]
            for row, seen in [*targets, (slot, len(inputs))]:
                for place, entry in enumerate(text[seen : seen + state.shape[1]]):
                    if entry is not None:
                        state[row, place] = entry
