import math

import torch

from torch_specops.limits import MAX_DRAFTS
from torch_specops.testing.strategies import Args, Batch, Padding, Request

_FEW_CHANCES = (0.5, 0.25, 1.0, 0.0, -0.0, -1.0, -2.5, 1e-30)


def strategy(batch: Batch) -> Args:
    width, k = min(batch.width(300) + batch.pick((0, 2, 6)), MAX_DRAFTS), batch.width(130)
    batch.add_requests(most_rows=width + 1, crowd=130 if max(width, k) < 18 else 0)

    def values(request: Request) -> Args:
        request.rows = width + 1 if "negative_drafts" in request.lacks else max(request.rows, 1)
        drafts = request.spoiled(request.sequence(range(50), request.rows - 1), 50, "negative_drafts")
        chances = request.choices(_FEW_CHANCES, k=width) if request.chance(0.5, "ties") else request.bulk.random(width)
        chances = [*chances] if request.chance(0.7) else [chance - 1 for chance in chances]
        while chances and request.chance(0.25, "non_finite"):
            chances[request.randrange(width)] = request.choice((math.nan, -math.inf, math.inf))
        return {"drafts": drafts, "chances": chances}

    args = batch.pack(values, drafts=width) | batch.trees(width) | {"k": k}
    budget = batch.shared.limit(batch.shared.randint(0, len(batch.requests) * min(width, k)))
    return args | batch.optional("budget", probability=0.7)(budget=torch.tensor([budget]))


def mark_padding(args: Args, masks: Padding) -> None:
    masks["chances"] |= args["drafts"] < 0
