from typing import Any, NamedTuple

from torch import Tensor

import torch_specops.reference as reference
from torch_specops.ops._call import Output
from torch_specops.ops._checks import STOP_STRING_ARGUMENTS, Args, Sizes, require_together
from torch_specops.ops._declare import OPS, op
from torch_specops.ops._processors import CONTROLS
from torch_specops.ops._specs import ints
from torch_specops.ops.token_logprobs import logprob_outputs
from torch_specops.ops.verification import most_new_tokens


class Kept(NamedTuple):
    new_tokens: Tensor
    num_kept: Tensor
    reason: Tensor
    stop_index: Tensor
    overshoot: Tensor
    status: Tensor
    path: Tensor


class Decoded(NamedTuple):
    new_tokens: Tensor
    num_kept: Tensor
    reason: Tensor
    stop_index: Tensor
    overshoot: Tensor
    status: Tensor
    path: Tensor
    token_logprobs: Tensor
    ranks: Tensor
    top_ids: Tensor
    top_logprobs: Tensor


# The step applies the stop rules even to a request that has no row.
READ_WITHOUT_ROWS = ("lengths", "prompt_lengths", "max_tokens", "num_stop_ids", "stop_lengths")
CONTROL_SPECS: dict[str, Any] = {
    name: OPS[each.op].specs[dict(each.renamed).get(name, name)] for each in CONTROLS for name in each.arguments()
}
# Its width is not that of `bias_ids`, which is `token_ids` too.
CONTROL_SPECS["allowed_ids"] = ints("P allowed")


def require_whole_controls(args: Args) -> None:
    for processor in CONTROLS:
        processor.check(args)


def require_real_masks(args: Args) -> None:
    if all(args[name] is not None for name in ("parents", "mask_starts", "num_acceptable")):
        raise ValueError(
            "in a tree num_acceptable is a depth, which cannot keep the walk to the rows whose masks are real; "
            "pass the drafts through grammar_prune_drafts instead"
        )


def kept_outputs(args: Args, size: Sizes) -> dict[str, Output]:
    """Those before the logprobs."""
    require_together(args, *STOP_STRING_ARGUMENTS)
    each, tokens = Output((size["B"],)), Output((size["B"], most_new_tokens(args, size)))
    return {name: tokens if name in ("new_tokens", "path") else each for name in Kept._fields}


def require_top_n(args: Args) -> None:
    if args["processed_logprobs"] and args["top_n"] is None:
        raise ValueError("processed_logprobs=True needs top_n, which may be 0")


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    require_whole_controls(args)
    require_real_masks(args)
    kept, top_n = kept_outputs(args, size), args["top_n"]
    require_top_n(args)
    return kept | logprob_outputs(size["B"], 0 if top_n is None else kept["path"].shape[1], top_n or 0)


decode_step_ = op(
    reference.decode_step_,
    _outputs,
    returns=Decoded,
    writes=["tokens", "lengths"],
    differentiates=["logits"],
    **CONTROL_SPECS,
)
