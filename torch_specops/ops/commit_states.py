from collections.abc import Sequence

import torch
from torch import Tensor

from torch_specops.limits import MAX_INT32
from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes, require_range, require_size, require_tensors, require_together
from torch_specops.ops._declare import op
from torch_specops.ops._specs import ints


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    require_together(args, "computed", "checkpoints", "interval")
    if args["interval"] is not None:
        require_range("interval", args["interval"], 1, MAX_INT32)
    require_tensors(args, "state_caches", "kept", "rows", "window")
    require_tensors(args, "values", "kept", "inputs")
    if len(args["state_caches"]) != len(args["values"]):
        raise ValueError(f"state_caches has {len(args['state_caches'])} tensors but values has {len(args['values'])}")
    for index, (state, value) in enumerate(zip(args["state_caches"], args["values"], strict=True)):
        if value.dtype != state.dtype:
            raise TypeError(f"values[{index}] must be {state.dtype} as state_caches[{index}] is, got {value.dtype}")
        problem = (
            f"values[{index}] must have the shape [inputs, ...] where state_caches[{index}] has [rows, window, ...]"
        )
        torch._check_value(value.dim() + 1 == state.dim(), problem.__str__)
        for dim in range(1, value.dim()):
            require_size(f"values[{index}]", value, state.shape[dim + 1], f"as state_caches[{index}] has", dim)
    return {}


@op(_outputs, writes=["state_caches"], kept=ints("T"), cu_kept=ints("B+1"), checkpoints=ints("S intervals"))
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
