"""Trees from a draft head and from the draft table. Wrong drafts never change the text, so pass checked ops."""

import random

import torch

from torch_specops.ops.draft_table import new_draft_table
from torch_specops.testing.calls import Args, without
from torch_specops.testing.engine.trees import Tree
from torch_specops.testing.engine.world import Model
from torch_specops.testing.separate_ops import Ops, call
from torch_specops.testing.subject import Results

_CHILDREN = 2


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
