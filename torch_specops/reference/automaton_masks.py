import torch
from torch import Tensor

from torch_specops.reference.batch import filled
from torch_specops.reference.follow_automaton import pieces_of, state_after


def automaton_masks(
    transitions: Tensor, accepting: Tensor, vocab_bytes: Tensor, vocab_offsets: Tensor, stop_ids: Tensor
) -> Tensor:
    """The tokens that each state of a grammar's automaton allows. Call it once for each grammar.

    A token is allowed if it has bytes and all of them lead on. A stop id is allowed if the state accepts, whatever
    its bytes.

    Args:
        transitions: [states, 256] each byte's next state; negative if the byte is banned.
        accepting: [states] bool, whether the output may end in a state.
        vocab_bytes: uint8; token t is `vocab_bytes[vocab_offsets[t]:vocab_offsets[t + 1]]`. See `pack_vocab`.
        vocab_offsets: [T+1].
        stop_ids: [ids], each below T. Negative ids are padding.

    Returns:
        [states, ceil(T / 32)] int32, the `bitmask` of `apply_grammar_bitmask_`.

    Example:
        >>> transitions = torch.full((2, 256), -1)  # "a", and then any number of "b"
        >>> transitions[0, ord("a")] = transitions[1, ord("b")] = 1
        >>> vocab = pack_vocab([b"", b"a", b"b", b"ab"])
        >>> bitmask = automaton_masks(transitions, torch.tensor([False, True]), *vocab, torch.tensor([0]))
        >>> [f"{word:04b}" for word in bitmask[:, 0].tolist()]
        ['1010', '0101']
    """
    edges, pieces, stops = transitions.tolist(), pieces_of(vocab_bytes, vocab_offsets), set(stop_ids.tolist())
    bitmask = filled(transitions, (len(edges), (len(pieces) + 31) // 32), 0)
    for state, accepts in enumerate(accepting.tolist()):
        words = [0] * bitmask.shape[1]
        for token, piece in enumerate(pieces):
            allowed = accepts if token in stops else state_after(edges, state, piece) >= 0
            words[token // 32] |= allowed << token % 32
        bitmask[state] = torch.tensor(words, dtype=torch.int64)
    return bitmask
