import numpy as np
import torch

from torch_specops.testing.calls import Args, offsets
from torch_specops.testing.strategies import Batch

# A call has no requests.
EXEMPT = ("alone_or_in_any_order", "padding_ignored")
_BYTES = (0, 97, 98, 127, 128, 255)


def tables(batch: Batch, vocab: int, states: int) -> Args:
    """An automaton and a vocabulary over a few bytes, so that long tokens survive too."""
    shared = batch.shared
    transitions = np.full((states, 256), shared.negative())
    for row in transitions:
        banned = shared.bulk.random(len(_BYTES)) < shared.choice((0.0, 0.0, 0.2, 0.5, 1.0))
        row[list(_BYTES)] = np.where(banned, -1, shared.bulk.integers(states, size=len(_BYTES)))
    lengths = shared.bulk.choice((0, 1, 1, 1, 2, 2, 3, 4), vocab)
    lengths[shared.position(vocab)] = shared.choice((1, 2, 5, 19))
    return {
        "transitions": torch.from_numpy(transitions),
        "vocab_bytes": torch.from_numpy(shared.bulk.choice(_BYTES, lengths.sum())),
        "vocab_offsets": offsets(lengths.tolist()),
    }


def strategy(batch: Batch) -> Args:
    shared, vocab = batch.shared, batch.size()
    states = batch.width(130 if vocab < 9 else 9)
    stop_ids = [shared.negative() if shared.chance(0.2) else shared.position(vocab) for _ in range(shared.count(3))]
    return tables(batch, vocab, states) | {
        "accepting": torch.from_numpy(shared.bulk.random(states) < 0.5),
        "stop_ids": torch.tensor(stop_ids or [-1] * ("empty" in shared.lacks), dtype=torch.int64),
    }
