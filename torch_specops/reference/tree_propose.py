import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from torch import Tensor

from torch_specops.limits import DRAW_BLOCK, GREEDY_BELOW
from torch_specops.reference.batch import filled, parameter, slot_of
from torch_specops.reference.draft_table import CERTAIN, entry_of, weights_in
from torch_specops.reference.noise import Noise

# The weight of each kind of context's votes, and that of all unknown tokens. A match of length n has n squared.
_CONTEXT_WEIGHTS, _UNKNOWN_WEIGHT = (22, 6, 4, 1), 8
_LONGEST_SEARCH = 32
LEAST_CHANCE = 1e-9


class Node(NamedTuple):
    path: tuple[int, ...] = ()
    parent: int = -1
    chance: float = 1.0
    # The length and the end of its parent's match, if the node goes on with that.
    match: tuple[int, int] | None = None


@dataclass(frozen=True)
class Guesser:
    """One request's knowledge of what comes next."""

    table: Tensor
    history: list[int]
    max_depth: int
    temperature: float
    noise: Noise
    salt: int

    def children(self, node: Node, index: int) -> Iterator[Node]:
        if len(node.path) >= self.max_depth:
            return
        text = [*self.history, *node.path]
        length, end = node.match or self._longest_match(text)
        copied = self.history[end] if length else -1
        votes, total = (
            ({copied: float(length**2)}, _UNKNOWN_WEIGHT + length**2) if copied >= 0 else ({}, _UNKNOWN_WEIGHT)
        )
        for kind, context_weight in enumerate(_CONTEXT_WEIGHTS):
            if (weights := weights_in(*entry_of(self.table, kind, text, self.salt))) is not None:
                total += context_weight
                for token, weight in weights.items():
                    votes[token] = votes.get(token, 0) + context_weight * weight / CERTAIN
        unknown = max(total - sum(votes.values()), _UNKNOWN_WEIGHT)
        votes = {token: vote * self._tilt(token, len(text)) for token, vote in votes.items()}
        scale = node.chance / (unknown + sum(votes.values()))
        for token, vote in votes.items():
            match = (length + 1, end + 1) if token == copied and end + 1 < len(self.history) else None
            yield Node((*node.path, token), index, vote * scale, match)

    def _longest_match(self, text: list[int]) -> tuple[int, int]:
        """The length and the end of the latest longest occurrence of the text's end, with history after it."""

        def length_at(end: int) -> int:
            most = min(end, _LONGEST_SEARCH)
            return next((back for back in range(most) if text[end - 1 - back] != text[-1 - back]), most)

        ends = (end for end in range(1, len(self.history)) if text[end - 1] == text[-1])
        return max(((length_at(end), end) for end in ends), default=(0, 0))

    def _tilt(self, token: int, position: int) -> float:
        """How the coming draw favours a token. The votes are rough, so its noise counts only in part."""
        if self.temperature < GREEDY_BELOW:
            return 1.0
        noise = replace(self.noise, position=position)
        gumbel = 0.75 * noise.gumbel(0, token // DRAW_BLOCK) + 0.25 * noise.gumbel(1, token)
        return math.exp(min(self.temperature, 1) * (gumbel - 1))


def guesser_of(
    request: int,
    table: Tensor,
    tokens: Tensor,
    lengths: Tensor,
    k: int,
    temperature: Tensor | None = None,
    seeds: Tensor | None = None,
    slots: Tensor | None = None,
    param_slots: Tensor | None = None,
    max_depth: Tensor | None = None,
    salts: Tensor | None = None,
) -> Guesser:
    slot, p = slot_of(slots, request), slot_of(param_slots, request)
    if slot < 0 or p < 0:
        return Guesser(table, [], 0, 0.0, Noise(0, 0), 0)
    depth, seed = k if max_depth is None else int(max_depth[request]), 0 if seeds is None else int(seeds[p])
    history, salt = tokens[slot, : int(lengths[slot])].tolist(), 0 if salts is None else int(salts[p])
    return Guesser(table, history, depth, parameter(temperature, p), Noise(seed, 0), salt)


def grow(guesser: Guesser, k: int, chain: bool, choose: Callable[[list[Node]], Node | None]) -> list[Node]:
    """Add the node that `choose` picks from the children of those so far, until it picks none."""
    nodes: list[Node] = []
    frontier = list(guesser.children(Node(), -1))
    while len(nodes) < k and (node := choose(frontier)):
        frontier = [] if chain else [other for other in frontier if other is not node]
        frontier += guesser.children(node, len(nodes))
        nodes.append(node)
    return nodes


def _likeliest(frontier: list[Node]) -> Node | None:
    return max((node for node in frontier if node.chance >= LEAST_CHANCE), key=lambda node: node.chance, default=None)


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
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    batch = len(lengths if slots is None else slots)
    drafts, parents, chances = (filled(tokens, (batch, k), padding) for padding in (-1, -1, 0.0))
    num_drafts = filled(tokens, (batch,), 0)
    for request in range(batch):
        guesser = guesser_of(
            request, table, tokens, lengths, k, temperature, seeds, slots, param_slots, max_depth, salts
        )
        for index, node in enumerate(grow(guesser, k, chain, _likeliest)):
            drafts[request, index], parents[request, index] = node.path[-1], node.parent
            chances[request, index], num_drafts[request] = node.chance, index + 1
    return drafts, parents, chances, num_drafts
