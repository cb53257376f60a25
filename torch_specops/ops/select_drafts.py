from typing import NamedTuple

from torch import Tensor

import torch_specops.reference as reference
from torch_specops.limits import MAX_DRAFTS, MAX_INT32
from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes, require_range, require_size
from torch_specops.ops._declare import op
from torch_specops.ops._specs import ints, parameters


class SelectedDrafts(NamedTuple):
    drafts: Tensor
    parents: Tensor
    sources: Tensor


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    require_range("k", args["k"], 0, MAX_DRAFTS)
    require_range("the batch size times k", size["B"] * args["k"], 0, MAX_INT32 // 2)
    if args["budget"] is not None:
        require_size("budget", args["budget"], 1, "one count for the whole batch")
    return dict.fromkeys(("kept_drafts", "kept_parents", "sources"), Output((size["B"], args["k"])))


select_drafts = op(
    reference.select_drafts, _outputs, returns=SelectedDrafts, chances=parameters("B K"), budget=ints("one")
)
