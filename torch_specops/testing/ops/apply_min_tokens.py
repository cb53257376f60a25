import math

import torch

from torch_specops.testing.ops.apply_allowed_tokens import listed
from torch_specops.testing.strategies import Args, Batch, Request

# What transformers masks with.
LOWEST = [torch.finfo(dtype).min for dtype in (torch.float32, torch.bfloat16, torch.float16)]


def strategy(batch: Batch) -> Args:
    vocab, num_drafts = batch.vocab_and_rows()
    width, counted = batch.width(1025), batch.optional("num_stop_ids")(num_stop_ids=0)
    trees = batch.trees(num_drafts)
    if trees and batch.uses("drafts"):
        trees |= batch.pack(lambda own: {"drafts": own.spoiled([0] * num_drafts, vocab, "negative_drafts")})

    def values(request: Request) -> Args:
        ids, rows = [request.position(vocab) for _ in range(width)], request.logits_rows(vocab)
        for row in rows:
            # A finished grammar leaves only stop ids, and a nearly finished one a single other token.
            if ids and request.chance(0.3):
                row[:] = request.choice((-math.inf, -math.inf, *LOWEST))
                row[request.choices(ids, k=2)] = 1.0
                if request.chance(0.5):
                    row[request.position(vocab)] = math.nan if request.chance(0.2, "non_finite") else -6e4
        generated = max(request.limit(request.choice((0, 0, 1, 5))) - request.randint(0, 2), 0)
        least = request.limit(max(generated + request.randint(-1, request.rows + 1), 0))
        stops = listed(request, "stop_ids", request.spoiled(ids, vocab), counted)
        return {"logits": rows, "num_generated": generated, "min_tokens": least, **stops}

    return batch.pack(values, logits=vocab, stop_ids=width) | batch.rows() | trees
