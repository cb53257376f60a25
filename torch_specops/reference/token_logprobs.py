import math

from torch import Tensor

from torch_specops.reference.batch import filled, fp32, listed, logsumexp, prompt_rows, row_status, sampling_rows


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
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    shape = tuple(token_ids.shape)
    logprobs, ranks = filled(logits, shape, 0.0), filled(logits, shape, -1)
    top_ids, top_logprobs = filled(logits, (*shape, top_n), -1), filled(logits, (*shape, top_n), -math.inf)
    for request in range(len(token_ids)):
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
            normaliser = logsumexp([value - top for value in values])
            logprobs[request, j] = fp32(values[token] - top - normaliser)
            ranks[request, j] = 1 + sum(value > values[token] for value in values)
            likeliest = sorted((-value, other) for other, value in enumerate(values) if value > -math.inf)
            for place, (_, other) in enumerate(likeliest[:top_n]):
                top_ids[request, j, place] = other
                top_logprobs[request, j, place] = fp32(values[other] - top - normaliser)
    return logprobs, ranks, top_ids, top_logprobs
