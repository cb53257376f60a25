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
    """Remember what the model predicted on each sampling row, rejected ones too, under the row's last tokens.

    A prediction is averaged with what its context holds. Rows count in the batch's order, and every backend gives the
    same table, bit for bit. Call it before the step's tokens are appended, or pass the lengths from before.

    Args:
        table: from `new_draft_table`, written in place.
        tokens: [S, L] histories.
        lengths: [S] their lengths before this step.
        drafts: [B, K]. Row 0 has seen the history, and row i+1 also the path to draft i.
        top_ids: [B, K+1, n] each row's likeliest tokens, as from `token_logprobs`; 8 are enough, and 16 the most.
            Ids that are negative or from 2**20 up are left out, and a row that has no other changes nothing.
        top_logprobs: [B, K+1, n] fp32, of the raw logits.
        parents: [B, K] if the drafts are a tree.
        slots: [B] each request's history slot; negative skips the request. Default: slot b.
        param_slots: [B] each request's row in `salts`; negative skips the request. Default: row b.
        salts: [P] int64. Only a request with the same salt finds what this one wrote. Default: 0.

    Example:
        >>> table, history = new_draft_table(64), (torch.tensor([[4, 5]]), torch.tensor([2]))
        >>> top_ids, top_logprobs = torch.tensor([[[6], [8]]]), torch.zeros(1, 2, 1)
        >>> update_draft_table_(table, *history, torch.tensor([[7]]), top_ids, top_logprobs)
        >>> tree_propose(table, torch.tensor([[9, 7]]), torch.tensor([2]), 1).drafts.tolist()
        [[8]]
        >>> tree_propose(table, torch.tensor([[9, 7]]), torch.tensor([2]), 1, salts=torch.tensor([3])).drafts.tolist()
        [[-1]]
    """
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
