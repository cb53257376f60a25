"""Decides whether a proposed tree is right, where fp32 may put nodes of nearly equal chances in either order."""

import math
from typing import Any

from torch_specops.reference.tree_propose import LEAST_CHANCE, Node, grow, guesser_of
from torch_specops.testing.calls import Args, without
from torch_specops.testing.subject import require

# For each node on a path: a few sums of 64 votes, and the exponential of two Gumbels of up to 17.
_ERROR = 2e-5


def require_possible_tree(args: Args, request: int, got: dict[str, Any], message: str) -> None:
    """Each node must be a child that is on offer, with its own chance, and as likely as any other."""
    count, k = got["num_drafts"], args["k"]
    nodes = list(zip(got["drafts"], got["parents"], got["chances"], strict=True))
    require(0 <= count <= k and nodes[count:] == [(-1, -1, 0.0)] * (k - count), message)
    claimed = iter(nodes)

    def choose(frontier: list[Node]) -> Node | None:
        token, parent, chance = next(claimed)
        best = max([LEAST_CHANCE, *(node.chance * (1 - 2 * _ERROR * len(node.path)) for node in frontier)])
        if token < 0:
            require(best == LEAST_CHANCE, message)
            return None
        node = next((node for node in frontier if (node.path[-1], node.parent) == (token, parent)), Node())
        error = _ERROR * len(node.path)
        require(bool(node.path) and math.isclose(chance, node.chance, rel_tol=error), message)
        require(node.chance * (1 + error) >= best, message)
        return node

    grown = grow(guesser_of(request, **without(args, "chain")), k, args.get("chain", False), choose)
    require(len(grown) == count and got["chances"] == sorted(got["chances"], reverse=True), message)
