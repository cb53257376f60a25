from typing import NamedTuple

from torch import Tensor

from torch_specops.ops._arguments import ROWS, Args, Sizes, ints, require_range
from torch_specops.ops._registry import define, new_floats, new_ints

MAX_TOP_N = 1024


class Logprobs(NamedTuple):
    token_logprobs: Tensor
    ranks: Tensor
    top_ids: Tensor
    top_logprobs: Tensor


def _allocate(args: Args, size: Sizes) -> dict[str, Tensor]:
    require_range("top_n", args["top_n"], 0, MAX_TOP_N)
    if args["prompt"] and args["num_prompt_rows"] is None:
        raise ValueError("prompt=True needs num_prompt_rows")
    logits, shape = args["logits"], (size["B"], size["T"])
    return {
        "token_logprobs": new_floats(logits, *shape),
        "ranks": new_ints(logits, *shape),
        "top_ids": new_ints(logits, *shape, args["top_n"]),
        "top_logprobs": new_floats(logits, *shape, args["top_n"]),
    }


_op = define(
    "token_logprobs(Tensor logits, Tensor cu_rows, Tensor token_ids, SymInt top_n, *, Tensor? num_tokens=None,"
    " Tensor? num_prompt_rows=None, bool prompt=False)"
    " -> (Tensor token_logprobs, Tensor ranks, Tensor top_ids, Tensor top_logprobs)",
    _allocate,
    **ROWS,
    token_ids=ints("B T"),
    num_tokens=ints("B"),
)


def token_logprobs(
    logits: Tensor,
    cu_rows: Tensor,
    token_ids: Tensor,
    top_n: int,
    *,
    num_tokens: Tensor | None = None,
    num_prompt_rows: Tensor | None = None,
    prompt: bool = False,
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
    return Logprobs(
        *_op(logits, cu_rows, token_ids, top_n, num_tokens=num_tokens, num_prompt_rows=num_prompt_rows, prompt=prompt)
    )
