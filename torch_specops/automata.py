"""Turns an xgrammar grammar into a deterministic automaton over bytes."""

import functools
import itertools
import json
from array import array
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_specops.limits import MAX_INT32

MAX_STATES, MAX_CHARACTERS = 4096, 2**16
_VERSION = "v18"
# An edge is [low, high, target]: a range of bytes, or one of these in place of `low`.
_EMPTY, _CALL, _REPEAT = -1, -2, -4
# These bound the time to give up: the places that the search may visit, and the compiled rules times their bytes.
_VISITS_PER_STATE, _MAX_SIZE = 64, 2**25

# A node of a rule's machine, the repeats done at it, and the place at which the rule returns: None for the root.
_Place = tuple[int, int, Any]


class Automaton(NamedTuple):
    """A grammar as tables. It starts in state 0."""

    transitions: Tensor
    """[S, 256] int32, each byte's next state, or -1."""
    accepting: Tensor
    """[S] bool, whether the output may end in a state."""


class _DoesNotFit(Exception):
    pass


def automaton(grammar: Any, *, max_states: int = MAX_STATES) -> Automaton | None:
    """The automaton that admits, byte for byte, what xgrammar's matcher admits.

    Args:
        grammar: an `xgrammar.Grammar`, from a JSON schema, a regex, EBNF or a structural tag.
        max_states: the most states.

    Returns:
        None if the grammar needs a matcher: it nests without bound, is too large, names tokens, or has a rule that is
        lazy or has a budget or a temperature.

    Raises:
        RuntimeError: this xgrammar serialises its grammars in an unknown version.
    """
    import xgrammar

    if not isinstance(grammar, xgrammar.Grammar):
        raise TypeError(f"grammar must be an xgrammar.Grammar, such as a compiled one's .grammar, got {type(grammar)}")
    if max_states < 1:
        raise ValueError(f"max_states must be positive, got {max_states}")
    if (version := xgrammar.get_serialization_version()) != _VERSION:
        raise RuntimeError(f"this xgrammar serialises grammars as {version}, and only {_VERSION} (0.2.9) is known")
    # xgrammar's own compilation takes minutes on a choice of some thousand texts.
    if len(str(grammar)) > MAX_CHARACTERS:
        return None
    compiled = _compiler().compile_grammar(grammar)
    # The serialisation repeats all rules' edges for each rule.
    if str(compiled.grammar).count("\n") * compiled.memory_size_bytes > _MAX_SIZE:
        return None
    try:
        return _determinize(_Rules(compiled.serialize_json(), _VISITS_PER_STATE * max(max_states, 256)), max_states)
    except _DoesNotFit:
        return None


@functools.cache
def _compiler() -> Any:
    import xgrammar

    # The rules' machines do not depend on the vocabulary, and a dynamic compilation makes no masks.
    vocab = xgrammar.TokenizerInfo([b"a", b""], stop_token_ids=[1])
    return xgrammar.GrammarCompiler(vocab, max_threads=1, cache_enabled=False, enable_dynamic_compilation=True)


class _Rules:
    """A compiled grammar: a nondeterministic machine for each rule, whose edges read bytes or call rules."""

    def __init__(self, serialized: str, visits: int) -> None:
        first = serialized.index('"complete_fsm":') + len('"complete_fsm":')
        machine, last = json.JSONDecoder().raw_decode(serialized, first)
        grammar = json.loads(serialized.replace(serialized[first:last], "null"))["grammar"]
        for *_, max_tokens, max_chars, _capture, lazy, temperature in grammar["rules"]:
            if max_tokens >= 0 or max_chars >= 0 or lazy or temperature is not None:
                raise _DoesNotFit
        edges, self._repeats = machine["edges"]["data_"], machine["edge_aux_data"]
        if any(low < 0 and low not in (_EMPTY, _CALL, _REPEAT) for low, _, _ in edges):
            raise _DoesNotFit
        by_node = [edges[begin:end] for begin, end in itertools.pairwise(machine["edges"]["indptr_"])]
        self.reads = [[(low, high, target) for low, high, target in own if low >= 0] for own in by_node]
        self._jumps = [[(kind, index, target) for kind, index, target in own if kind < 0] for own in by_node]
        self._starts = [start for (_, start, *_), *_ in grammar["per_rule_fsms"]]
        self._ends = {end for (_, _, ends, *_), *_ in grammar["per_rule_fsms"] for end in ends}
        self._visits_left = visits
        self.start: _Place = (self._starts[grammar["root_rule_id"]], 0, None)

    def spend(self, visits: int) -> None:
        self._visits_left -= visits
        if self._visits_left < 0:
            raise _DoesNotFit

    def closure(self, places: Iterable[_Place]) -> tuple[frozenset[_Place], bool]:
        """The places that read a byte next, of all that these reach without one, and whether the root can end."""
        waiting, seen, accepts = list(places), set(), False
        while waiting:
            if (place := waiting.pop()) in seen:
                continue
            seen.add(place)
            self.spend(1)
            node, count, caller = place
            if node in self._ends:
                accepts |= caller is None
                waiting += [caller] if caller else []
            for kind, index, target in self._jumps[node]:
                if kind == _EMPTY:
                    waiting.append((target, 0, caller))
                elif kind == _CALL:
                    # A call in last place returns straight to the caller, so a list written as a recursion is a loop.
                    last = target in self._ends and not self.reads[target] and not self._jumps[target]
                    waiting.append((self._starts[index], 0, caller if last else self._frame(target, 0, caller)))
                else:
                    rule, least, most = self._repeats[index : index + 3]
                    if count >= least:
                        waiting.append((target, 0, caller))
                    if count < most:
                        done = min(count + 1, least) if most == MAX_INT32 else count + 1
                        waiting.append((self._starts[rule], 0, self._frame(node, done, caller)))
        return frozenset(place for place in seen if self.reads[place[0]]), accepts

    def _frame(self, node: int, count: int, caller: _Place | None) -> _Place:
        """The place to return to. One that is on the stack already can be there any number of times."""
        outer, depth = caller, 0
        while outer:
            outer_node, _, outer = outer
            depth += 1
            if outer_node == node:
                raise _DoesNotFit
        # Hashing a place walks its stack.
        self.spend(depth // 4)
        return node, count, caller


def _determinize(rules: _Rules, max_states: int) -> Automaton:
    """The subset construction: a state is the set of places that the matcher could be in."""
    states: list[tuple[frozenset[_Place], bool]] = []
    numbers: dict[tuple[frozenset[_Place], bool], int] = {}

    @functools.cache
    def state_of(places: frozenset[_Place]) -> "array[int]":
        state = rules.closure(places)
        if state not in numbers:
            if len(states) == max_states:
                raise _DoesNotFit
            numbers[state] = len(states)
            states.append(state)
        return array("i", [numbers[state]])

    state_of(frozenset([rules.start]))
    table, blank = array("i"), array("i", [-1] * 256)
    for places, _ in states:
        ranges: dict[tuple[int, int], list[_Place]] = {}
        for node, _count, caller in places:
            rules.spend(len(rules.reads[node]) // 4)
            for low, high, target in rules.reads[node]:
                ranges.setdefault((low, high + 1), []).append((target, 0, caller))
        row = blank[:]
        for begin, end in itertools.pairwise(sorted({bound for bounds in ranges for bound in bounds})):
            if targets := [place for (low, high), own in ranges.items() if low <= begin < high for place in own]:
                row[begin:end] = state_of(frozenset(targets)) * (end - begin)
        table += row
    transitions = torch.frombuffer(table, dtype=torch.int32).view(-1, 256).clone()
    return Automaton(transitions, torch.tensor([accepts for _, accepts in states], device="cpu"))
