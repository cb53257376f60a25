from typing import NamedTuple

from torch import Tensor

import torch_specops.reference as reference
from torch_specops.limits import MAX_DRAFTS, MAX_INT64, MAX_N
from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes, example, require_range
from torch_specops.ops._declare import op
from torch_specops.ops._specs import ints


class Proposal(NamedTuple):
    drafts: Tensor
    num_drafts: Tensor


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    require_range("min_n", args["min_n"], 1, MAX_N)
    require_range("max_n", args["max_n"], example(args["min_n"]) or 1, MAX_N)
    require_range("k", args["k"], 0, MAX_DRAFTS)
    require_range("max_len", args["max_len"], 0, MAX_INT64)
    require_range("drafts_per_match", args["drafts_per_match"], 0, MAX_DRAFTS)
    return {"drafts": Output((size["B"], args["k"])), "num_drafts": Output((size["B"],))}


ngram_propose = op(reference.ngram_propose, _outputs, returns=Proposal, max_drafts=ints("B"))
