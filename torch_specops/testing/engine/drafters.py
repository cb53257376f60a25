"""Trees of drafts for the engine, and the model's pass over them.

Wrong drafts never change the text, so pass checked ops to the draft head and the draft table.
"""

import random

import torch

from torch_specops.ops.draft_table import new_draft_table
from torch_specops.testing.calls import Args, without
from torch_specops.testing.engine.world import Model
from torch_specops.testing.separate_ops import Ops, call
from torch_specops.testing.subject import Results, require

_CHILDREN = 2
# Each draft's token and parent.
Tree = list[tuple[int, int]]


def grow(draw: random.Random, chain: list[int], decoys: list[int], size: int) -> Tree:
    """The chain, with other tokens hung anywhere before, between and after its own."""
    tree: Tree = []
    rest, tip = list(chain), -1
    for left in range(draw.randint(len(chain), size) if chain else 0, 0, -1):
        if draw.randrange(left) < len(rest):
            tree.append((rest.pop(0), tip))
            tip = len(tree) - 1
        else:
            tree.append((draw.choice(decoys), draw.choice((tip, draw.randint(-1, len(tree) - 1)))))
    return tree


def pack(trees: list[Tree], size: int) -> Args:
    nodes = torch.tensor([tree + [(-1, size)] * (size - len(tree)) for tree in trees])
    return {"drafts": nodes[..., 0].contiguous(), "parents": nodes[..., 1].contiguous()}


def attended(ops: Ops, trees: list[Tree], size: int) -> list[list[list[int]]]:
    """The drafts that each row of each request attends to, as `tree_layout` has it."""
    layout, seen = ops("tree_layout", pack(trees, size)), []
    for tree, depths, mask in zip(trees, layout["depths"].tolist(), layout["mask"].tolist(), strict=True):
        rows = [
            [token for (token, _), sees in zip(tree, row[1:], strict=False) if sees] for row in mask[: len(tree) + 1]
        ]
        require(list(map(len, rows)) == depths[: len(rows)], f"rows that attend to {rows} have the depths {depths}")
        seen.append(rows)
    return seen


def _unpacked(results: Results) -> list[Tree]:
    nodes = torch.stack([results["drafts"], results["parents"]], 2).tolist()
    return [[(token, parent) for token, parent in own if token >= 0] for own in nodes]


def from_head(ops: Ops, draw: random.Random, model: Model, texts: list[list[int]], values: Args, k: int) -> list[Tree]:
    """Two levels from the model itself, at times on its likely tokens alone, reranked within a budget."""
    batch, columns, options = len(texts), list(range(model.vocab)), {"logit_error": draw.choice((None, 0.7))}
    if draw.random() < 0.5:
        columns = model.likely
        values = values | {"vocab_ids": torch.tensor(columns), "target_vocab": model.vocab}

    def children_of(rows: list[list[int]], depth: int) -> list[torch.Tensor]:
        level = {
            "logits": torch.stack([model.logits(row)[columns] for row in rows]),
            "cu_rows": torch.arange(batch + 1) * (len(rows) // batch),
            "depths": torch.full((len(rows),), depth),
        }
        found = call(ops, "sample_drafts", values | level | options, num_children=_CHILDREN)
        return [each.view(batch, -1) for each in found.values()]

    first, chances = children_of(texts, 0)
    second, logprobs = children_of(
        [[*text, token] for text, own in zip(texts, first.tolist(), strict=True) for token in own], 1
    )
    tree = {
        "drafts": torch.cat([first, second], 1),
        "parents": (torch.arange(_CHILDREN + _CHILDREN**2) // _CHILDREN - 1).repeat(batch, 1),
        "chances": torch.cat([chances, chances.repeat_interleave(_CHILDREN, 1) + logprobs], 1),
        "budget": draw.choice((None, torch.tensor([0]), torch.tensor([draw.randint(0, batch * k)]))),
    }
    return _unpacked(call(ops, "select_drafts", tree, k=k))


class DraftTable:
    """So small that requests meet in its entries."""

    def __init__(self, ops: Ops) -> None:
        self.ops, self.table = ops, new_draft_table(16)

    def propose(self, values: Args, k: int) -> list[Tree]:
        values = without(values, "vocab_bytes", "vocab_offsets")  # To this op they mean an automaton.
        return _unpacked(call(self.ops, "tree_propose", values, table=self.table, k=k, salts=values["seeds"] % 2 << 32))

    def learn(self, model: Model, values: Args, contexts: list[list[list[int]]]) -> None:
        top_ids = torch.full((len(contexts), values["drafts"].shape[1] + 1, 3), -1)
        top_logprobs = torch.zeros(top_ids.shape)
        for request, rows in enumerate(contexts):
            for j, row in enumerate(rows):
                top_logprobs[request, j], top_ids[request, j] = model.logits(row).log_softmax(0).topk(3)
        learnt = {"top_ids": top_ids, "top_logprobs": top_logprobs, "salts": values["seeds"] % 2 << 32}
        self.table = call(self.ops, "update_draft_table_", values | learnt, table=self.table)["table"]
