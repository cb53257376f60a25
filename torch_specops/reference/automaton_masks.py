import torch
from torch import Tensor

from torch_specops.reference.batch import filled
from torch_specops.reference.follow_automaton import pieces_of, state_after


def automaton_masks(
    transitions: Tensor, accepting: Tensor, vocab_bytes: Tensor, vocab_offsets: Tensor, stop_ids: Tensor
) -> Tensor:
    edges, pieces, stops = transitions.tolist(), pieces_of(vocab_bytes, vocab_offsets), set(stop_ids.tolist())
    bitmask = filled(transitions, (len(edges), (len(pieces) + 31) // 32), 0)
    for state, accepts in enumerate(accepting.tolist()):
        words = [0] * bitmask.shape[1]
        for token, piece in enumerate(pieces):
            allowed = accepts if token in stops else state_after(edges, state, piece) >= 0
            words[token // 32] |= allowed << token % 32
        bitmask[state] = torch.tensor(words, dtype=torch.int64)
    return bitmask
