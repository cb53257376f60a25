import math

from torch import Tensor

from torch_specops.limits import MAX_INT32
from torch_specops.reference.batch import drafts_seen, live_requests
from torch_specops.reference.draft_table import CERTAIN, CONTEXTS, TOKEN_BITS, entry_of, store_weights, weights_in


def update_draft_table_(
    table: Tensor,
    tokens: Tensor,
    lengths: Tensor,
    drafts: Tensor,
    top_ids: Tensor,
    top_logprobs: Tensor,
    *,
    parents: Tensor | None = None,
    slots: Tensor | None = None,
    param_slots: Tensor | None = None,
    salts: Tensor | None = None,
) -> None:
    for request, slot, p in live_requests(len(drafts), slots, param_slots):
        history, salt = tokens[slot, : int(lengths[slot])].tolist(), 0 if salts is None else int(salts[p])
        for row, path in drafts_seen(drafts, parents, False, request, range(top_ids.shape[1])).items():
            text = history + [max(min(draft, MAX_INT32), -MAX_INT32) for draft in path]
            if predicted := _weights(top_ids[request, row].tolist(), top_logprobs[request, row].tolist()):
                for kind in range(len(CONTEXTS)):
                    _average_into(*entry_of(table, kind, text, salt), predicted)


def _weights(ids: list[int], logprobs: list[float]) -> dict[int, int]:
    weights: dict[int, int] = {}
    for token, logprob in zip(ids, logprobs, strict=True):
        if 0 <= token < 2**TOKEN_BITS and logprob > -8:
            # In steps, none of which lies near a tie, so that no backend's exponential rounds it otherwise.
            weight = round(CERTAIN * math.exp(-math.floor(-16 * min(logprob, 0)) / 16))
            weights[token] = weights.get(token, 0) + weight
    return weights


def _average_into(entry: Tensor, key: int, new: dict[int, int]) -> None:
    if (old := weights_in(entry, key)) is not None:
        new = {token: (old.get(token, 0) + new.get(token, 0)) // 2 for token in old | new}
    store_weights(entry, key, {token: min(weight, CERTAIN) for token, weight in new.items()})
