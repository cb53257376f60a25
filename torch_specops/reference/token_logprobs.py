import math

from torch import Tensor

from torch_specops.limits import GREEDY_BELOW
from torch_specops.reference.batch import (
    filled,
    fp32,
    listed,
    live_requests,
    logsumexp,
    parameter,
    prompt_rows,
    row_status,
    sampling_rows,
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
    path: Tensor | None = None,
    temperature: Tensor | None = None,
    param_slots: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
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
        temperature: [P] divides the logits first, except for a greedy request. After `apply_top_k_top_p_`, this
            gives the logprobs of the distribution that was sampled from.
        param_slots: [B] each request's row in `temperature`; negative makes the request padding. Default: row b.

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
    shape = tuple(token_ids.shape)
    logprobs, ranks = filled(logits, shape, 0.0), filled(logits, shape, -1)
    top_ids, top_logprobs = filled(logits, (*shape, top_n), -1), filled(logits, (*shape, top_n), -math.inf)
    for request, p in live_requests(len(token_ids), param_slots):
        divisor = parameter(temperature, p) if parameter(temperature, p) >= GREEDY_BELOW else 1.0
        rows = (prompt_rows if prompt else sampling_rows)(cu_rows, num_prompt_rows, request)
        for j, token in enumerate(listed(token_ids, num_tokens, request)):
            place = j if path is None else int(path[request, j])
            if token < 0 or not 0 <= place < len(rows):
                continue
            values = logits[rows[place]].tolist()
            if row_status(values) != 0:
                logprobs[request, j] = math.nan
                continue
            top = max(values)
            normaliser = logsumexp([(value - top) / divisor for value in values])
            logprobs[request, j] = fp32((values[token] - top) / divisor - normaliser)
            ranks[request, j] = 1 + sum(value > values[token] for value in values)
            likeliest = sorted((-value, other) for other, value in enumerate(values) if value > -math.inf)
            for place, (_, other) in enumerate(likeliest[:top_n]):
                top_ids[request, j, place] = other
                top_logprobs[request, j, place] = fp32((values[other] - top) / divisor - normaliser)
    return logprobs, ranks, top_ids, top_logprobs
