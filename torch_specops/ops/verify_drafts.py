from typing import NamedTuple

from torch import Tensor

import torch_specops.reference as reference
from torch_specops.limits import MAX_DRAFTS
from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes, require_range, require_size
from torch_specops.ops._declare import op


class Verified(NamedTuple):
    new_tokens: Tensor
    num_new: Tensor
    status: Tensor


def most_new_tokens(args: Args, size: Sizes) -> int:
    """K + 1, once the arguments that describe the drafts are known to agree."""
    distributions = [name for name in ("draft_probs", "draft_logits") if args.get(name) is not None]
    if len(distributions) > 1:
        raise ValueError("draft_probs and draft_logits say the same thing; pass one of them")
    if distributions and args.get("parents") is not None:
        raise ValueError(f"{distributions[0]} is for chains; a tree, given by parents, needs no distribution")
    if args.get("block") and not distributions:
        raise ValueError("block=True needs draft_probs or draft_logits; drafts without a distribution gain nothing")
    if args["flat_drafts"] != (args["k"] is not None):
        raise ValueError("k gives the number of draft slots with flat_drafts=True, and only then")
    slots: int = args["k"] if args["flat_drafts"] else size["K"]
    require_range("k", slots, 0, MAX_DRAFTS)
    if args.get("mask_rows") is not None:
        require_size("mask_rows", args["mask_rows"], slots + 1, "k + 1", dim=1)
    for name in distributions:
        require_size(name, args[name], slots, "k", dim=1)
    return slots + 1


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    each = Output((size["B"],))
    return {"new_tokens": Output((size["B"], most_new_tokens(args, size))), "num_new": each, "status": each}


verify_drafts = op(reference.verify_drafts, _outputs, returns=Verified)
