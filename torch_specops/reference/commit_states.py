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
    """Bring a hybrid model's recurrent states and convolution windows up to each request's last kept input.

    A window holds the values of the last W inputs, oldest first, and the kept inputs' values are pushed into it. A
    recurrent state is a window of one: pass `state[:, None]`, and the state after each input as its values.

    Args:
        state_caches: [rows, W, ...] each, of any dtype and strides, written in place. A slot is a row.
        values: [inputs, ...] for each of `state_caches`, in its dtype.
        kept: [T] from `commit_inputs_`: the rows of `values` to push. If you hold values for only some inputs, map
            it to their rows. A negative entry leaves its place in the window as it is.
        cu_kept: [B+1] from `commit_inputs_`.
        slots: [B] each request's history slot; negative changes nothing. Default: slot b.
        computed: [S] after `commit_inputs_`. With the next two, it saves every checkpoint that the step crosses.
        checkpoints: [S, M]. Column m is the row that gets the checkpoint after `(m + 1) * interval` tokens. A
            negative one, or one past the last column, is not saved.
        interval: the tokens between checkpoints.

    Example:
        >>> t, windows = torch.tensor, torch.tensor([[1, 2, 3], [0, 0, 0]])
        >>> saving = {"computed": t([5]), "checkpoints": t([[1]]), "interval": 4}
        >>> commit_states_([windows], [t([4, 9, 5])], t([0, 2, -1]), t([0, 2]), **saving)
        >>> windows.tolist()
        [[3, 4, 5], [2, 3, 4]]
    """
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
