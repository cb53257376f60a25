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
    """The grammar's state at each sampling row: the `mask_rows` of a step.

    State -1 has no grammar and -2 is dead; no token leaves either. A token that has no bytes, or a banned one, leads
    to -2. A negative draft keeps its parent's state, so on a step's `new_tokens` the last column is the next state.

    Args:
        transitions: [states, 256] each byte's next state; negative if the byte is banned.
        states: [B] the state after each history.
        drafts: [B, K].
        vocab_bytes: uint8; token t is `vocab_bytes[vocab_offsets[t]:vocab_offsets[t + 1]]`. See `pack_vocab`.
        vocab_offsets: [T+1]. An id outside the table has no bytes.
        parents: [B, K] the draft that each draft follows, or -1 for the history. Default: a chain. A negative draft
            may have any parent, and one that is no earlier draft counts as -1.
        marker: [n] the tokens that end a thought, for a grammar that starts after it. `GrammarPool` makes both.
        marker_edges: [states, n+1] edges that read a whole token, in place of its bytes. Column j is the next state
            for a token that `marker` first has at j, and column n for any other. Negative: the bytes are read.

    Returns:
        [B, K+1] int32: `states`, and then the state after each draft.

    Example:
        >>> transitions = torch.full((2, 256), -1)  # "a", and then any number of "b"
        >>> transitions[0, ord("a")] = transitions[1, ord("b")] = 1
        >>> vocab, drafts = pack_vocab([b"a", b"b"]), torch.tensor([[0, 1, 0], [0, 1, 0]])
        >>> follow_automaton(transitions, torch.tensor([0, -1]), drafts, *vocab).tolist()
        [[0, 1, 1, -2], [-1, -1, -1, -1]]
    """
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
