import numpy as np
import torch

from torch_specops.testing.ops.automaton_masks import tables
from torch_specops.testing.strategies import Args, Batch, Padding, Request


def strategy(batch: Batch) -> Args:
    shared = batch.shared
    vocab, width, states = batch.size(), batch.width(35) + batch.pick((0, 2, 3)), max(batch.width(130), 1)
    batch.add_requests(most_rows=width + 1, crowd=33 if width < 9 else 0)
    args, alphabet = tables(batch, vocab, states), shared.alphabet(vocab)
    if batch.uses("marker"):
        marker = shared.sequence(alphabet, max(batch.width(9), 1))
        edges = shared.bulk.integers(states, size=(states, len(marker) + 1))
        args["marker"] = torch.tensor(marker)
        args["marker_edges"] = torch.from_numpy(np.where(shared.bulk.random(edges.shape) < 0.5, edges, -1))

    def values(request: Request) -> Args:
        request.rows = width + 1 if "negative_drafts" in request.lacks else max(request.rows, 1)
        drafts = request.sequence([*alphabet, *request.alphabet(vocab)], request.rows - 1)
        state = request.choice((-1, -2)) if request.chance(0.15) else request.position(states)
        return {"states": state, "drafts": request.spoiled(drafts, vocab, "negative_drafts")}

    args |= batch.pack(values, drafts=width) | batch.trees(width, probability=0.7)
    if "parents" in args and shared.chance(0.3, "garbage"):
        args["parents"][args["drafts"] < 0] = shared.choice((width, -2, shared.limit(width, 1.0)))
    return args


def mark_padding(args: Args, masks: Padding) -> None:
    if "parents" in args:
        # A negative draft takes its parent's state, if it has a parent.
        masks["parents"][:] = False
    # Without a grammar, or in a dead one, any token does.
    masks["drafts"] |= (args["states"] < 0)[:, None] & ("parents" not in args)
