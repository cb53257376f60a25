"""The automata of a batch's grammars, in tensors that never move."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import Buffer

from torch_specops.guesses import Speller, automaton_guesses
from torch_specops.limits import MAX_AUTOMATON_ROWS, MAX_MARKER, MAX_VOCAB, NO_GRAMMAR, TABLE_WORDS
from torch_specops.ops._checks import require_range
from torch_specops.ops.grammars import automaton_masks, follow_automaton
from torch_specops.packing import Device, pack_vocab


class PoolFullError(RuntimeError):
    """A `GrammarPool` has too few free rows. It is as it was."""


@dataclass(frozen=True, eq=False)
class PooledGrammar:
    """A grammar in a pool. Any number of requests can share it."""

    start: int
    """The first state of a request that is under the grammar at once."""
    after_thinking: int
    """That of a request that is free until the pool's marker has come. Without one, `start`."""


class GrammarPool(torch.nn.Module):
    """Rows for the states of many grammars. Adding and freeing never move a tensor, so a captured graph stays valid.

    A grammar takes a row for each state and for each token of the marker. Any free rows do: they need not be adjacent.

    Args:
        token_bytes: each token's bytes. One that has none, such as a special token, is banned.
        vocab_size: the width of the logits.
        stop_ids: the tokens that end an output. They spell no text.
        rows: the room for states.
        host_rows: further rows of `bitmask`, for masks from a matcher on the host.
        marker: the tokens that end a thought.
        device: where the tensors lie.

    Example:
        >>> transitions = torch.full((2, 256), -1)  # "a", and then any number of "b"
        >>> transitions[0, ord("a")] = transitions[1, ord("b")] = 1
        >>> pool = GrammarPool([b"", b"a", b"b"], vocab_size=3, stop_ids=[0], rows=8)
        >>> grammar = pool.add((transitions, torch.tensor([False, True])))
        >>> rows = pool.mask_rows(torch.tensor([grammar.start]), torch.tensor([[1]]))
        >>> [f"{word:03b}" for word in pool.bitmask[rows].flatten().tolist()]
        ['010', '101']
    """

    def __init__(
        self,
        token_bytes: Sequence[bytes],
        vocab_size: int,
        stop_ids: Sequence[int],
        *,
        rows: int = 4096,
        host_rows: int = 0,
        marker: Sequence[int] = (),
        device: Device = None,
    ) -> None:
        super().__init__()
        require_range("vocab_size", vocab_size, 1, MAX_VOCAB)
        require_range("rows", rows, 1, MAX_AUTOMATON_ROWS)
        require_range("host_rows", host_rows, 0, MAX_AUTOMATON_ROWS)
        token_bytes = _listed("token_bytes", token_bytes, bytes)
        stop_ids, marker = _listed("stop_ids", stop_ids, int), _listed("marker", marker, int)
        require_range("the length of marker", len(marker), 0, MAX_MARKER)
        for token in (*stop_ids, *marker):
            require_range("a token of stop_ids or marker", token, 0, vocab_size - 1)
        pieces = [*token_bytes[:vocab_size], *[b""] * (vocab_size - len(token_bytes))]
        for token in stop_ids:
            pieces[token] = b""

        def table(*shape: int, fill: int) -> Tensor:
            return Buffer(torch.full(shape, fill, dtype=torch.int32, device=device))

        self.vocab_bytes, self.vocab_offsets = map(Buffer, pack_vocab(pieces, device=device))
        self.stop_ids = Buffer(torch.tensor(stop_ids, dtype=torch.int32, device=device))
        self.marker = Buffer(torch.tensor(marker, dtype=torch.int32, device=device))
        self.transitions, self.marker_edges = table(rows, 256, fill=-1), table(rows, len(marker) + 1, fill=-1)
        self.bitmask = table(rows + host_rows, (vocab_size + 31) // 32, fill=0)
        self.guesses, self._spell = table(rows, TABLE_WORDS, fill=0), Speller(pieces)
        self._progress = _marker_progress(list(marker))
        self._free = list(range(rows))
        self._taken: dict[PooledGrammar, list[int]] = {}

    @property
    def free_rows(self) -> int:
        return len(self._free)

    @property
    def host_masks(self) -> Tensor:
        """The last `host_rows` rows of `bitmask`, for the caller to write."""
        return self.bitmask[len(self.transitions) :]

    def add(self, automaton: Sequence[Tensor]) -> PooledGrammar:
        """Take in `(transitions, accepting)` with start state 0, and make its masks, or raise `PoolFullError`."""
        if automaton is None:
            raise TypeError("the automaton is None: a grammar that has none needs its masks from the host")
        if (
            not isinstance(automaton, tuple | list)
            or len(automaton) < 2
            or not all(map(torch.is_tensor, automaton[:2]))
        ):
            raise TypeError("the automaton must be (transitions, accepting), as from integrations.xgrammar.automaton")
        if len(self.stop_ids) == 0:
            raise ValueError("a grammar needs a stop id to end its output with, and the pool has none")
        transitions, accepting, *_ = automaton
        count, needed, device = len(transitions), len(transitions) + len(self.marker), self.bitmask.device
        if needed > len(self._free):
            raise PoolFullError(
                f"the grammar needs {needed} rows, and {len(self._free)} of the pool's {len(self.transitions)} are free"
            )
        # A device would not refuse it, and it would lead into another grammar.
        if count == 0 or int(transitions.max()) >= count:
            raise ValueError(f"transitions must have a state 0, and lead only to its own {count} states")
        transitions = transitions.to(device)
        masks = automaton_masks(transitions, accepting.to(device), self.vocab_bytes, self.vocab_offsets, self.stop_ids)
        guesses = automaton_guesses(automaton[0].cpu(), self._spell).to(device)

        taken = self._free[:needed]
        rows = torch.tensor(taken, dtype=torch.int32, device=device)
        own, waiting = rows[:count], rows[count:]
        self.transitions[own] = own[transitions.clamp(min=0)].where(transitions >= 0, -1)
        self.bitmask[own], self.guesses[own], self.marker_edges[own] = masks, guesses, -1
        # Waiting row j has seen j tokens of the marker, and the last token leads to the grammar's start.
        self.transitions[waiting], self.bitmask[waiting] = -1, -1
        self.marker_edges[waiting] = torch.cat([waiting, own[:1]])[self._progress.to(device)]

        grammar = PooledGrammar(start=taken[0], after_thinking=taken[count % needed])
        self._taken[grammar], self._free = taken, self._free[needed:]
        return grammar

    def free(self, grammar: PooledGrammar) -> None:
        """Give its rows back, once no request is in one of its states."""
        if grammar not in self._taken:
            raise ValueError("this grammar is not in the pool: it was freed already, or is another pool's")
        self._free += self._taken.pop(grammar)

    def mask_rows(
        self, states: Tensor, drafts: Tensor, *, parents: Tensor | None = None, host_starts: Tensor | None = None
    ) -> Tensor:
        """[B, K+1], the step's `mask_rows` in `bitmask`.

        Args:
            states: [B] each request's state, or -1 if it has no automaton.
            drafts: [B, K].
            parents: [B, K], for a tree.
            host_starts: [B] the first of a request's rows in `host_masks`, or -1.
        """
        edges = {"marker": self.marker, "marker_edges": self.marker_edges}
        vocab = self.vocab_bytes, self.vocab_offsets
        rows = follow_automaton(self.transitions, states, drafts, *vocab, parents=parents, **edges)
        if host_starts is None:
            return rows
        if host_starts.shape != states.shape:
            raise ValueError(f"host_starts must have the shape of states, got {list(host_starts.shape)}")
        on_host = len(self.transitions) + host_starts[:, None] + torch.arange(rows.shape[1], device=rows.device)
        return rows.where(host_starts[:, None] < 0, on_host)

    def guide(self, states: Tensor) -> dict[str, Tensor]:
        """The keywords with which `tree_propose` drafts inside each grammar. A thought is drafted as free text."""
        thinking = self.marker_edges[states.clamp(0, len(self.transitions) - 1), -1] >= 0
        tables = ("transitions", "guesses", "vocab_bytes", "vocab_offsets")
        states = states.masked_fill(thinking & (states >= 0), NO_GRAMMAR)
        return {"states": states} | {name: getattr(self, name) for name in tables}

    def advance(self, states: Tensor, new_tokens: Tensor) -> Tensor:
        """[B] int32, the states after a step's `new_tokens`."""
        return self.mask_rows(states, new_tokens)[:, -1]


def _listed(name: str, values: Any, kind: type) -> list[Any]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if (
        isinstance(values, str | bytes)
        or not isinstance(values, Collection)
        or not all(isinstance(each, kind) for each in values)
    ):
        raise TypeError(f"{name} must be a list of {kind.__name__}")
    return list(values)


def _marker_progress(marker: list[int]) -> Tensor:
    """[n, n+1]: how much of the marker ends the text, when its first j tokens did and then came `marker[column]`.

    This is the Knuth-Morris-Pratt automaton. The last column is for any other token.
    """
    rows: list[list[int]] = []
    fallback = 0
    for seen, wanted in enumerate(marker):
        row = list(rows[fallback]) if seen else [0] * (len(marker) + 1)
        column = marker.index(wanted)
        fallback, row[column] = row[column], seen + 1
        rows.append(row)
    return torch.tensor(rows, dtype=torch.int64).reshape(len(marker), len(marker) + 1)
