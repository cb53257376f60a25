import math

import numpy as np
import torch

from torch_specops.testing.ops.check_stop import Strings, limits
from torch_specops.testing.strategies import Args, Batch, Request


def strategy(batch: Batch) -> Args:
    vocab = batch.size()
    beams, num_ids = max(batch.width(128 if vocab < 40 else 9 if vocab < 1100 else 4), 1), batch.width(70)
    width = batch.pick((1, 2, 4, 7, 33))
    batch.add_requests(crowd=17 if vocab * beams < 200 else 0)
    strings = Strings(batch, vocab)
    # The reference tests candidates one at a time, so with many of them most must go on.
    if vocab * beams > 300:
        strings.table[40:] = [b"-"] * len(strings.table[40:])

    def values(request: Request) -> Args:
        rows = [request.maybe_flagged(request.logits(vocab), 0.1 / beams) for _ in range(beams)]
        scores = request.choices((0.0, 0.0, -1.0, -1.0, -0.3, -2.5, -1e4), k=beams)
        if request.chance(0.4):
            for beam in range(request.randint(0, beams), beams):
                scores[beam] = request.choice((math.nan, math.inf)) if request.chance(0.3, "non_finite") else -math.inf
            request.shuffle(scores)
        likeliest = [int(token) for token in np.argsort(-request.choice(rows), kind="stable")[: num_ids + 2]]
        alphabet, generated = request.alphabet(vocab), request.count(width)
        histories = [request.sequence(alphabet, request.randint(generated, width)) for _ in range(beams)]
        ids = request.spoiled(request.choices(likeliest, k=request.count(num_ids)), vocab)
        own = {"logprobs": rows, "beam_scores": scores, "stop_ids": ids, **limits(request, generated, 1)}
        if strings.used:
            own["tokens"] = [history + [-1] * (width - len(history)) for history in histories]
            own["lengths"] = list(map(len, histories))
        return own | strings.values(request, request.choice(histories), likeliest[:1])

    args = batch.pack(values, stop_ids=num_ids) | strings.shared_values()
    return args | {name: torch.flatten(args[name], 0, 1) for name in ("logprobs", "tokens", "lengths") if name in args}
