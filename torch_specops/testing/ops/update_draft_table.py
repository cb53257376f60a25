import math

import torch
from torch import Tensor

from torch_specops import reference
from torch_specops.limits import TABLE_WORDS
from torch_specops.ops.draft_table import new_draft_table
from torch_specops.testing.strategies import Args, Batch, Request

# Few enough that contexts recur. They lie in several blocks of the draw, and up to the last id that a table holds.
COMMON = (1, 0, 2, 300, 2**20 - 1)
_ODD_LOGPROBS = (-8.0, -7.99, -0.0, 0.5, -0.0625, -0.0624)
# Few enough that requests share them. Some differ only in their upper half, or only in their sign.
_SALTS = (1, 0, 2**32, 2**32 + 1, -1, 1 - 2**63)


def salt_of(request: Request, salted: bool) -> int:
    return request.choice(_SALTS) if salted else 0


def _predictions(request: Request, count: int) -> tuple[list[int], list[float]]:
    """Mostly as `token_logprobs` gives them, but at times with repeats, ties, and more or less than all the mass."""
    pool = [*COMMON, *range(3, 3 + request.choice((count, 40)))]
    ids = request.sequence(COMMON, count) if request.chance(0.15) else request.sample(pool, count)
    if request.chance(0.7):
        ids.sort(key=lambda token: token not in COMMON)
    shares = [
        request.choice((0.25, request.random() ** 4)) if request.chance(0.3, "ties") else 0.6**i for i in range(count)
    ]
    logprobs = [math.log(share / sum(shares) + 1e-30) for share in shares]
    if count and request.chance(0.3):
        odd = (-math.inf, math.nan, math.inf) if request.chance(0.3, "non_finite") else _ODD_LOGPROBS
        logprobs[request.randrange(count)] = request.choice(odd)
    return [-1] * count if request.chance(0.1) else request.spoiled(ids, 2**20), logprobs


def used_table(batch: Batch, texts: list[tuple[list[int], int]], salted: bool) -> Tensor:
    """A table that has seen these (text, salt), and others. In a small one, contexts evict each other."""
    shared, table = batch.shared, new_draft_table(batch.pick((64, 1, 7, 64, 501)))
    others = [(shared.sequence(COMMON, 8), salt_of(shared, salted)) for _ in range(batch.pick((0, 1, 3)))]
    for text, salt in ((text, salt) for text, salt in [*others, *texts[:3]] if text and shared.chance(0.8)):
        count, tokens = shared.choice((1, 2, 8, TABLE_WORDS)), torch.tensor([text[-6:]])
        ids, logprobs = zip(*(_predictions(shared, count) for _ in tokens[0]), strict=True)
        predicted = torch.tensor([ids]), torch.tensor([logprobs])
        salts = torch.tensor([salt_of(shared, salted) if salted and shared.chance(0.3) else salt])
        reference.update_draft_table_(table, tokens, torch.tensor([1]), tokens[:, 1:], *predicted, salts=salts)
    return table


def strategy(batch: Batch) -> Args:
    width, nodes, count = min(batch.size(), 9), batch.width(12), batch.pick((2, 1, 3, 8, 15, TABLE_WORDS))
    batch.add_requests(most_rows=nodes + 1, crowd=9 if nodes < 3 else 0)
    for request in batch.requests:
        request.rows = nodes + 1 if "negative_drafts" in batch.lacks else max(request.rows, 1)
    trees, salted, texts = batch.trees(nodes), batch.uses("salts"), []

    def values(request: Request) -> Args:
        alphabet = COMMON[: request.randint(1, len(COMMON))]
        history, salt = request.sequence(alphabet, request.count(width)), salt_of(request, salted)
        texts.append((history, salt))
        ids, logprobs = zip(*(_predictions(request, count) for _ in range(nodes + 1)), strict=True)
        drafts = request.spoiled(request.sequence(alphabet, request.rows - 1), 2**20, "negative_drafts")
        own = {"tokens": history, "lengths": len(history), "drafts": drafts, "top_ids": ids, "top_logprobs": logprobs}
        return own | ({"salts": salt} if salted else {})

    return batch.pack(values, tokens=width, drafts=nodes) | trees | {"table": used_table(batch, texts, salted)}
