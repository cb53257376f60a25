from typing import NamedTuple

import torch
from torch import Tensor

import torch_specops.reference as reference
from torch_specops.limits import MAX_DRAFTS, MAX_VOCAB
from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes, example, require_range, require_together
from torch_specops.ops._declare import op
from torch_specops.ops._specs import ints


class Children(NamedTuple):
    children: Tensor
    child_logprobs: Tensor


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    require_range("num_children", args["num_children"], 1, MAX_DRAFTS)
    if args["with_distribution"] and (example(args["num_children"]) or 1) > 1:
        raise ValueError("with_distribution is for chains, so num_children must be 1; a tree needs no distribution")
    require_together(args, "vocab_ids", "target_vocab")
    if args["target_vocab"] is not None:
        require_range("target_vocab", args["target_vocab"], 1, MAX_VOCAB)
    if args["logit_error"] is not None:
        require_range("logit_error", args["logit_error"], 0.01, 100)
        if args["with_distribution"]:
            raise ValueError("logit_error is for the target's noise, which with_distribution does not use")
    shape = size["R"], args["num_children"]
    return {"children": Output(shape), "child_logprobs": Output(shape, torch.float32)}


sample_drafts = op(
    reference.sample_drafts,
    _outputs,
    returns=Children,
    differentiates=["logits"],
    depths=ints("R"),
    vocab_ids=ints("V"),
)
