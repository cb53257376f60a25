import math
from typing import Any

import torch

from torch_specops.limits import TABLE_WORDS
from torch_specops.reference.tree_propose import LEAST_CHANCE, Node, grow, guesser_of
from torch_specops.testing.calls import Args, without
from torch_specops.testing.ops.automaton_masks import tables
from torch_specops.testing.ops.ngram_propose import recurring
from torch_specops.testing.ops.update_draft_table import COMMON, salt_of, used_table
from torch_specops.testing.rounding import require_possible_requests
from torch_specops.testing.strategies import Batch, Request, Scale
from torch_specops.testing.subject import Results, require

# For each node on a path: a few sums of 64 votes, and the exponential of two Gumbels of up to 17.
_ERROR = 2e-5


def _automaton(batch: Batch, states: int) -> Args:
    """Guesses that repeat, are banned, have no votes, or are tokens that the history and the table vote for too."""
    shared = batch.shared
    votes = shared.bulk.choice((0, 0, 0, 1, 7, 24, 2047, -1), (states, TABLE_WORDS))
    tokens = shared.bulk.choice((*COMMON, 3, 4, 5, 6), (states, TABLE_WORDS))
    return tables(batch, shared.choice((3, 9, 9, 301)), states) | {"guesses": torch.from_numpy(votes << 20 | tokens)}


def strategy(batch: Batch) -> Args:
    width = batch.size() + 2
    k = batch.width(34 if batch.scale is Scale.VECTOR else 9) + batch.pick((0, 2, 3))
    batch.add_requests(crowd=9 if k < 6 and width < 200 else 0)
    optional, sampled, texts = batch.optional("max_depth", probability=0.4), batch.uses("temperature", 0.6), []
    salted, states = batch.uses("salts"), batch.pick((2, 1, 5)) if batch.uses("states") else 0

    def values(request: Request) -> Args:
        length = request.count(width)
        if request.chance(0.5 if length < 200 else 0.1):
            history = request.sequence(COMMON[: request.randint(1, len(COMMON))], length)
        else:
            history = recurring(request, length, request.choice((1, 2, 5)), request.choice((6, 32)))
        texts.append((history, salt := salt_of(request, salted)))
        depth = request.limit(request.choice((-1, 0, 1, 2, 2, 3, k)))
        noise = {"temperature": request.temperature(), "seeds": request.noise_key()[0]} if sampled else {}
        salts = {"salts": salt} if salted else {}
        guided = {"states": request.choice((-1, -1, -2, *[request.randrange(states)] * 7))} if states else {}
        return {"tokens": history, "lengths": length, **noise, **salts, **guided, **optional(max_depth=depth)}

    args = batch.pack(values, tokens=width) | {"k": k, "table": used_table(batch, texts, salted)}
    args |= _automaton(batch, states) if states else {}
    return args | ({"chain": True} if batch.chance(0.25, "chain") else {})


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


def require_within_rounding(args: Args, got: Results, expected: Results) -> None:
    require_possible_requests(args, got, expected, require_possible_tree)
