from typing import NamedTuple

import torch
from torch import Tensor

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


@op(_outputs, differentiates=["logits"], token_ids=ints("B T"), num_tokens=ints("B"), path=ints("B T"))
def token_logprobs(
    logits: Tensor,
    cu_rows: Tensor,
    token_ids: Tensor,
    top_n: int,
    *,
    num_tokens: Tensor | None = None,
    num_prompt_rows: Tensor | None = None,
    prompt: bool = False,
    path: Tensor | None = None,
) -> Logprobs:
    """Score `token_ids[b, j]` on sampling row j of request b, without materialising a log-softmax.

    An entry is padding when its id is negative, it lies past `num_tokens[b]`, or the request has no row j. For
    logprobs from before the in-place ops, pass the result of `snapshot_rows`.

    Args:
        logits: [R, V].
        cu_rows: [B+1] each request's first row.
        token_ids: [B, T], below V.
        top_n: how many of each row's likeliest tokens to list, at most 1024.
        num_tokens: [B], such as `check_stop`'s `num_kept`. Default: T.
        num_prompt_rows: [B] leading rows that are not sampled.
        prompt: score on prompt row j instead.
        path: [B, T] from `verify_tree`: token j is scored on row `path[b, j]`, and is padding without such a row.

    Returns:
        token_logprobs: [B, T] fp32; 0 for padding, NaN for a row that has no softmax (NaN, +inf or all -inf).
        ranks: [B, T] int32, one more than the number of strictly larger logits; -1 in those two cases.
        top_ids: [B, T, top_n] int32, likeliest first and the lowest id on ties, without tokens at -inf; padded
            with -1.
        top_logprobs: [B, T, top_n] fp32, padded with -inf.

    Example:
        >>> logits = torch.tensor([[0.25, 0.5, 0.25]]).log()
        >>> scored = token_logprobs(logits, torch.tensor([0, 1]), torch.tensor([[2]]), 2)
        >>> round(scored.token_logprobs.exp().item(), 4), scored.ranks.tolist(), scored.top_ids.tolist()
        (0.25, [[2]], [[[1, 0]]])
    """
