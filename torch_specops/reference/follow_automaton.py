from torch import Tensor

from torch_specops.limits import DEAD
from torch_specops.reference.batch import filled


def pieces_of(vocab_bytes: Tensor, vocab_offsets: Tensor) -> list[bytes]:
    table, offsets = bytes(vocab_bytes.tolist()), vocab_offsets.tolist()
    return [table[offsets[token] : offsets[token + 1]] for token in range(len(offsets) - 1)]


def state_after(transitions: list[list[int]], state: int, piece: bytes) -> int:
    for byte in piece:
        if (state := transitions[state][byte]) < 0:
            return DEAD
    return state if piece else DEAD


def follow_automaton(
    transitions: Tensor,
    states: Tensor,
    drafts: Tensor,
    vocab_bytes: Tensor,
    vocab_offsets: Tensor,
    *,
    parents: Tensor | None = None,
    marker: Tensor | None = None,
    marker_edges: Tensor | None = None,
) -> Tensor:
    edges, pieces = transitions.tolist(), pieces_of(vocab_bytes, vocab_offsets)

    def read(state: int, token: int) -> int:
        if state < 0 or token < 0:
            return state
        if marker is not None and marker_edges is not None:
            target = int(marker_edges[state, [*marker.tolist(), token].index(token)])
            if target >= 0:
                return target
        return state_after(edges, state, pieces[token] if token < len(pieces) else b"")

    row_states = filled(drafts, (len(drafts), drafts.shape[1] + 1), 0)
    row_states[:, 0] = states
    for request, tokens in enumerate(drafts.tolist()):
        for i, token in enumerate(tokens):
            parent = i - 1 if parents is None else int(parents[request, i])
            row_states[request, i + 1] = read(int(row_states[request, parent + 1 if 0 <= parent < i else 0]), token)
    return row_states
