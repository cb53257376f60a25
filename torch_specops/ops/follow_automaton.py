from torch import Tensor

from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes, require_together
from torch_specops.ops._declare import op
from torch_specops.ops._specs import ints


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    require_together(args, "marker", "marker_edges")
    return {"row_states": Output((size["B"], size["K"] + 1))}


@op(_outputs, returns="Tensor row_states", marker=ints("end"), marker_edges=ints("states end+1"))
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
