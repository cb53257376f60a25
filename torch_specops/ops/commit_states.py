import torch

import torch_specops.reference as reference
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


commit_states_ = op(
    reference.commit_states_,
    _outputs,
    writes=["state_caches"],
    kept=ints("T"),
    cu_kept=ints("B+1"),
    checkpoints=ints("S intervals"),
)
