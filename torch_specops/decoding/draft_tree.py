"""One request's drafts as a draft model grows them: their chances, and whether another pass would pay."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from torch_specops.decoding.draft_budget import TrackRecord, best_width, speeds

# How often a draft model's first choice is taken to be right, before anything is known of it.
_USUAL_ACCEPTANCE = 0.75
# The first pass must also pay for widening the target's, which may take several levels.
_LOOKAHEAD = 4


class Budget(NamedTuple):
    """What one request may draft in a step, and the costs as in `DraftModel`, with `token_cost` for the whole batch."""

    k: int
    depth: int
    pass_cost: float
    draft_cost: float
    token_cost: float


class Node(NamedTuple):
    chance: float
    """That it is accepted, along with its ancestors."""
    path: tuple[int, ...]
    """The tokens from the history to it, its own last."""
    usual_odds: float
    """That it is right, if its parent is and its better siblings are not."""


def _usual_odds(share: float, kind: str) -> float:
    """For a child with this share of what its better siblings leave. Fitted to two real pairs.

    Under shared noise the share is a chance already. For rejection sampling it is the drafter's own probability.
    """
    if kind == "sampled":
        return 0.85 / (1.05 - share)
    return (0.1 + 2 * share if kind == "greedy" else 0.01 + share) / (1.01 - share)


class DraftTree:
    """It lasts for the whole request, and learns how far to trust the draft model."""

    def __init__(self) -> None:
        self._record, self._acceptance = TrackRecord(), _USUAL_ACCEPTANCE
        self.clear()

    def clear(self) -> None:
        self._children: dict[tuple[int, ...], list[Node]] = {}
        self._nodes: list[Node] = []
        self._newest = [Node(1.0, (), math.inf)]
        self._spent = 0.0

    def to_expand(self, budget: Budget, most: int) -> list[Node]:
        """Up to `most` nodes of the last level to give children, or none if no further pass is likely to pay."""
        newest, self._newest = sorted(self._newest, reverse=True), []
        if not newest or len(newest[0].path) >= budget.depth:
            return []
        chances = [node.chance for node in self._nodes]

        def speed(hopes: list[float], spent: float) -> float:
            return max(speeds(budget, [sorted(chances + hopes, reverse=True)[: budget.k]], spent))

        best_speed, chosen, chosen_cost = speed([], self._spent), [], 0.0
        for nodes in (newest[:count] for count in range(1, min(most, len(newest)) + 1)):
            # A wider pass costs the draft model what it costs the target, in proportion.
            cost = budget.pass_cost * (1 + (len(nodes) > 1) * budget.draft_cost + (len(nodes) - 1) * budget.token_cost)
            hopes: list[float] = []
            for levels in range(1, min(budget.depth - len(nodes[0].path), _LOOKAHEAD) + 1):
                hopes += [node.chance * self._acceptance**levels for node in nodes]
                if (hoped := speed(hopes, self._spent + levels * cost)) > best_speed:
                    best_speed, chosen, chosen_cost = hoped, nodes, cost
        self._spent += chosen_cost
        return chosen

    def add(self, parent: Node, tokens: Sequence[int], logprobs: Sequence[float], kind: str) -> None:
        """Give a node the children that `sample_drafts` found for it. `kind` is "shared", "greedy" or "sampled"."""
        children: list[Node] = []
        chance_left, mass_left = parent.chance, 1.0
        for token, logprob in zip(tokens, logprobs, strict=True):
            if token >= 0:
                mass = math.exp(logprob)
                odds = _usual_odds(mass / mass_left if mass < mass_left else 1.0, kind)
                children.append(Node(chance_left * self._record.chance(odds), (*parent.path, token), odds))
                chance_left, mass_left = chance_left - children[-1].chance, mass_left - mass
        self._children[parent.path] = children
        self._nodes += children
        self._newest += children

    def drafts(self, budget: Budget, whole: bool) -> list[tuple[int, ...]]:
        """The paths to the nodes that are worth sending, or to all of them. A parent comes before its children."""
        nodes = sorted(self._nodes, key=lambda node: -node.chance)[: budget.k]
        if not whole:
            del nodes[best_width(budget, [[node.chance for node in nodes]], self._spent) :]
        return [node.path for node in nodes]

    def learn(self, new_tokens: Sequence[int]) -> None:
        """Score the children along the emitted path, sent or not."""
        if not self._children:
            # The text may change its kind, so a drafter gets another try in time: the later, the worse it has done.
            self._acceptance += (_USUAL_ACCEPTANCE - self._acceptance) * self._record.chance(1.0) / 16
        for depth, token in enumerate(new_tokens):
            children = self._children.get(tuple(new_tokens[:depth]), [])
            for child in children:
                self._record.note(child.usual_odds, child.path[-1] == token)
                if child.path[-1] == token:
                    break
            if children:
                self._acceptance += (self._record.chance(children[0].usual_odds) - self._acceptance) / 8
