import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from torch import Tensor

from torch_specops.limits import DEAD, DRAW_BLOCK, GREEDY_BELOW
from torch_specops.reference.batch import filled, parameter, slot_of
from torch_specops.reference.draft_table import CERTAIN, TOKEN_BITS, entry_of, weights_in
from torch_specops.reference.follow_automaton import pieces_of, state_after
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


class Guide(NamedTuple):
    """A request's grammar. A guess is a word `votes << 20 | token`, and a state's first has votes for the match."""

    start: int
    transitions: list[list[int]]
    guesses: list[list[int]]
    pieces: list[bytes]

    def follow(self, state: int, *tokens: int) -> int:
        for token in tokens:
            state = state_after(self.transitions, state, self.pieces[token] if token < len(self.pieces) else b"")
        return state


@dataclass(frozen=True)
class Guesser:
    """One request's knowledge of what comes next."""

    table: Tensor
    history: list[int]
    max_depth: int
    temperature: float
    noise: Noise
    salt: int
    guide: Guide | None = None

    def children(self, node: Node, index: int) -> Iterator[Node]:
        if len(node.path) >= self.max_depth:
            return
        text = [*self.history, *node.path]
        length, end = node.match or self._longest_match(text)
        copied = self.history[end] if length else -1
        state = self.guide.follow(self.guide.start, *node.path) if self.guide else -1
        for_match, *guesses = self.guide.guesses[state] if self.guide else [0]
        votes = {copied: float(length**2 + max(for_match >> TOKEN_BITS, 0))} if copied >= 0 else {}
        total = _UNKNOWN_WEIGHT + sum(votes.values())
        # The guesses take the place of the last kind of context.
        for kind, context_weight in enumerate(_CONTEXT_WEIGHTS[: -1 if self.guide else None]):
            if (weights := weights_in(*entry_of(self.table, kind, text, self.salt))) is not None:
                total += context_weight
                for token, weight in weights.items():
                    votes[token] = votes.get(token, 0) + context_weight * weight / CERTAIN
        unknown = max(total - sum(votes.values()), _UNKNOWN_WEIGHT)
        for weight, token in (divmod(word, 2**TOKEN_BITS) for word in guesses if word >> TOKEN_BITS > 0):
            votes[token] = votes.get(token, 0) + weight
        if self.guide:
            votes = {token: vote for token, vote in votes.items() if self.guide.follow(state, token) >= 0}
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
    **automaton: Any,
) -> Guesser:
    slot, p = slot_of(slots, request), slot_of(param_slots, request)
    state = -1 if automaton.get("states") is None else int(automaton["states"][request])
    if slot < 0 or p < 0 or state == DEAD:
        return Guesser(table, [], 0, 0.0, Noise(0, 0), 0)
    depth, seed = k if max_depth is None else int(max_depth[request]), 0 if seeds is None else int(seeds[p])
    history, salt = tokens[slot, : int(lengths[slot])].tolist(), 0 if salts is None else int(salts[p])
    guide = None
    if state >= 0:
        pieces = pieces_of(automaton["vocab_bytes"], automaton["vocab_offsets"])
        guide = Guide(state, automaton["transitions"].tolist(), automaton["guesses"].tolist(), pieces)
    return Guesser(table, history, depth, parameter(temperature, p), Noise(seed, 0), salt, guide)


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
    states: Tensor | None = None,
    transitions: Tensor | None = None,
    guesses: Tensor | None = None,
    vocab_bytes: Tensor | None = None,
    vocab_offsets: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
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
    batch = len(lengths if slots is None else slots)
    drafts, parents, chances = (filled(tokens, (batch, k), padding) for padding in (-1, -1, 0.0))
    num_drafts = filled(tokens, (batch,), 0)
    for request in range(batch):
        guesser = guesser_of(
            request, table, tokens, lengths, k, temperature, seeds, slots, param_slots, max_depth, salts, states=states,
            transitions=transitions, guesses=guesses, vocab_bytes=vocab_bytes, vocab_offsets=vocab_offsets
        )  # fmt: skip
        for index, node in enumerate(grow(guesser, k, chain, _likeliest)):
            drafts[request, index], parents[request, index] = node.path[-1], node.parent
            chances[request, index], num_drafts[request] = node.chance, index + 1
    return drafts, parents, chances, num_drafts
