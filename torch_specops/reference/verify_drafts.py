import math

from torch import Tensor

from torch_specops.reference.batch import (
    GREEDY_BELOW,
    drafts_of,
    filled,
    parameter,
    row_status,
    sampling_rows,
    slot_of,
    softmax,
)
from torch_specops.reference.noise import Noise


def verify_drafts(
    logits: Tensor,
    cu_rows: Tensor,
    drafts: Tensor,
    temperature: Tensor,
    seeds: Tensor,
    seq_lens: Tensor,
    *,
    num_acceptable: Tensor | None = None,
    draft_probs: Tensor | None = None,
    num_prompt_rows: Tensor | None = None,
    draft_logits: Tensor | None = None,
    param_slots: Tensor | None = None,
    flat_drafts: bool = False,
    k: int | None = None,
    scaled_logits: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    batch = len(seq_lens)
    new_tokens = filled(logits, (batch, (drafts.shape[1] if k is None else k) + 1), -1)
    num_new, status = filled(logits, (batch,), 0), filled(logits, (batch,), 0)
    for request in range(batch):
        p = slot_of(param_slots, request)
        if p < 0:
            continue
        rows = sampling_rows(cu_rows, num_prompt_rows, request)
        own_drafts = [*drafts_of(drafts, flat_drafts, request, rows), -1]
        own_temperature = parameter(temperature, p)
        for j, row in enumerate(rows):
            values, draft = logits[row].tolist(), own_drafts[j]
            status[request] = row_status(values)
            if status[request] != 0:
                break
            noise = Noise(int(seeds[p]), int(seq_lens[request]) + j)
            if own_temperature < GREEDY_BELOW or (draft_probs is None and draft_logits is None):
                token = plain_token(values, own_temperature, scaled_logits, noise)
                accepted = token == draft
            else:
                q = None
                if draft >= 0 and draft_probs is not None:
                    q = draft_probs[request, j].tolist()
                elif draft >= 0 and draft_logits is not None and row_status(draft_logits[p, j].tolist()) == 0:
                    q = softmax(draft_logits[p, j].tolist(), own_temperature)
                token, accepted = rejection_sample(_scaled(values, own_temperature, scaled_logits), q, draft, noise)
            new_tokens[request, j] = token
            num_new[request] = j + 1
            if not accepted or (num_acceptable is not None and j >= int(num_acceptable[request])):
                break
    return new_tokens, num_new, status


def plain_token(values: list[float], temperature: float, scaled_logits: bool, noise: Noise) -> int:
    """The token that a row gives whatever the drafts are."""
    if temperature < GREEDY_BELOW:
        return values.index(max(values))
    return noise.draw(_scaled(values, temperature, scaled_logits), 0)


def _scaled(values: list[float], temperature: float, scaled_logits: bool) -> list[float]:
    top = max(values)
    return [(value - top) / (1.0 if scaled_logits else temperature) for value in values]


def rejection_sample(x: list[float], q: list[float] | None, draft: int, noise: Noise) -> tuple[int, bool]:
    """The row's token, and whether it is the accepted draft. With no q there is no draft to test."""
    in_vocabulary = draft < len(x)
    if q is None or (in_vocabulary and not q[draft] > 0):
        return noise.draw(x, 0), False
    p = softmax(x, 1.0)
    if in_vocabulary and noise.uniform(2, 0) * q[draft] < p[draft]:
        return draft, True
    # An entry of q that is negative or NaN is no probability: it counts as 0.
    left = [target - (drafted if drafted > 0 else 0.0) for target, drafted in zip(p, q, strict=True)]
    residual = [math.log(mass) if mass > 0 else -math.inf for mass in left]
    return noise.draw(residual if max(residual) > -math.inf else x, 3), False
