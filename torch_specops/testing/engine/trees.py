"""Trees of drafts for the engine, and the model's pass over them."""

import random

import torch

from torch_specops.testing.calls import Args
from torch_specops.testing.separate_ops import Ops
from torch_specops.testing.subject import require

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
