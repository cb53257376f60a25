from typing import NamedTuple

import torch
from torch import Tensor

import torch_specops.reference as reference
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


tree_propose = op(
    reference.tree_propose,
    _outputs,
    returns=ProposedTree,
    table=TABLE,
    max_depth=ints("B"),
    salts=SALTS,
    guesses=Spec((torch.int32,), (("states", 0), ("guess", 0))),
)
