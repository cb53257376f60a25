from typing import NamedTuple

import torch
from torch import Tensor

from torch_specops.limits import MAX_NODES, TABLE_WORDS
from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes, require_range, require_size, require_together
from torch_specops.ops._declare import op
from torch_specops.ops._specs import Spec, ints
from torch_specops.ops.draft_table import SALTS, TABLE, check_table


class ProposedTree(NamedTuple):
    drafts: Tensor
    parents: Tensor
    chances: Tensor
    num_drafts: Tensor


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    check_table(args, size)
    require_range("k", args["k"], 0, MAX_NODES)
    require_together(args, "temperature", "seeds")
    if args["param_slots"] is not None and args["temperature"] is None and args["salts"] is None:
        raise ValueError("param_slots means nothing without temperature or salts")
    require_together(args, "states", "transitions", "guesses", "vocab_bytes", "vocab_offsets")
    if args["guesses"] is not None:
        require_size("guesses", args["guesses"], TABLE_WORDS, "as from automaton_guesses", dim=1)
    nodes = (size["B"], args["k"])
    return {
        "drafts": Output(nodes),
        "parents": Output(nodes),
        "chances": Output(nodes, torch.float32),
        "num_drafts": Output((size["B"],)),
    }


@op(
    _outputs, table=TABLE, max_depth=ints("B"), salts=SALTS, guesses=Spec((torch.int32,), (("states", 0), ("guess", 0)))
)
def tree_propose(
    table: Tensor,
    tokens: Tensor,
    lengths: Tensor,
    k: int,
    *,
    temperature: Tensor | None = None,
    seeds: Tensor | None = None,
    slots: Tensor | None = None,
    param_slots: Tensor | None = None,
    max_depth: Tensor | None = None,
    chain: bool = False,
    salts: Tensor | None = None,
    states: Tensor | None = None,
    transitions: Tensor | None = None,
    guesses: Tensor | None = None,
    vocab_bytes: Tensor | None = None,
    vocab_offsets: Tensor | None = None,
) -> ProposedTree:
    """Draft the k likeliest continuations of each history as a tree, with no draft model.

    A node's children are what the model predicted after its last tokens before, and the token that followed their
    longest match in the history. In a grammar, its forced bytes vote too. Nodes come best first, so any number of the
    first ones is a tree too.

    Args:
        table: from `new_draft_table`, only read.
        tokens: [S, L] histories, only read. Append the step's tokens first.
        lengths: [S].
        k: the most nodes for a request, at most 256.
        temperature: [P], with `seeds`: those of the coming step, whose noise then guides the choice of drafts.
        seeds: [P].
        slots: [B] each request's history slot; negative gives no drafts. Default: slot b.
        param_slots: [B] each request's row in the [P] tensors; negative gives no drafts. Default: row b.
        max_depth: [B] the most drafts on a path; 0 or less gives none.
        chain: follow only each node's best child, for an engine that takes no trees.
        salts: [P] int64. A request finds only the entries that were written under its salt. Default: 0.
        states: [B] each history's state in a grammar, with the next four: see `GrammarPool.guide`. No draft is then
            a token that leads `follow_automaton` to -2. State -1 has no grammar, and -2 gives no drafts.
        transitions: [states, 256] each byte's next state; negative if the byte is banned.
        guesses: [states, 16] int32, from `automaton_guesses`: the tokens that each state votes for. Zeros are none.
        vocab_bytes: uint8, from `pack_vocab`.
        vocab_offsets: [T+1]. An id outside the table has no bytes, and so is banned.

    Returns:
        drafts: [B, k] int32, padded with -1.
        parents: [B, k] int32, padded with -1.
        chances: [B, k] fp32, an estimate that the node is accepted; never rising, at least 1e-9, padded with 0.
        num_drafts: [B] int32.

    Example:
        >>> table, history = new_draft_table(64), (torch.tensor([[1, 2, 3, 1]]), torch.tensor([4]))
        >>> predicted = torch.tensor([[[7, 8]]]), torch.tensor([[[0.75, 0.25]]]).log()
        >>> update_draft_table_(table, *history, torch.zeros(1, 0, dtype=torch.int32), *predicted)
        >>> tree = tree_propose(table, *history, 4)
        >>> tree.drafts.tolist(), tree.parents.tolist()
        ([[7, 8, 2, 3]], [[-1, -1, -1, 2]])
    """
