from typing import NamedTuple

import torch
from torch import Tensor

import torch_specops.reference as reference
from torch_specops.limits import MAX_TOP_N
from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes, require_range
from torch_specops.ops._declare import op
from torch_specops.ops._specs import ints


class Logprobs(NamedTuple):
    token_logprobs: Tensor
    ranks: Tensor
    top_ids: Tensor
    top_logprobs: Tensor


def logprob_outputs(batch: int, width: int, top_n: int) -> dict[str, Output]:
    require_range("top_n", top_n, 0, MAX_TOP_N)
    return {
        "token_logprobs": Output((batch, width), torch.float32),
        "ranks": Output((batch, width)),
        "top_ids": Output((batch, width, top_n)),
        "top_logprobs": Output((batch, width, top_n), torch.float32),
    }


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    if args["prompt"] and args["num_prompt_rows"] is None:
        raise ValueError("prompt=True needs num_prompt_rows")
    return logprob_outputs(size["B"], size["T"], args["top_n"])


token_logprobs = op(
    reference.token_logprobs,
    _outputs,
    returns=Logprobs,
    differentiates=["logits"],
    token_ids=ints("B T"),
    num_tokens=ints("B"),
    path=ints("B T"),
)
