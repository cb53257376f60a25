"""What a drafter may know of each request's grammar. A guide enforces nothing, so it may differ from the grammar."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from torch_specops.automata import MAX_STATES, automaton
from torch_specops.decoding.language import Language
from torch_specops.guesses import Speller, automaton_guesses
from torch_specops.packing import VocabTable, pack_vocab
from torch_specops.reference.follow_automaton import state_after

if TYPE_CHECKING:
    from torch_specops.decoding.request import Request

# Building this many states takes about as long as a small model's pass, and each pass earns a batch that many.
_STATES_A_PASS = 512
# Whether to try the grammar's outline, and the most states.
_ATTEMPTS = ((False, _STATES_A_PASS), (True, _STATES_A_PASS), (True, MAX_STATES))
# No bound on states bounds the time to compile, so a source's length counts too. That time grows as its square.
_CHARACTERS_A_STATE, _LONGEST_SOURCE = 4, 2**15
# Free text of this many tokens is prose and no value. It is drafted as without a grammar until it ends.
_PROSE_TOKENS, _FREE_BYTES = 12, 64
_SPELLED_TOKENS, _WORD = 128, re.compile(rb" ([A-Za-z]{1,24})(?=( ?[A-Za-z]{1,24}|.?))")
# In xgrammar's EBNF: a literal, a class, a lookahead, a repeat, or a rule's name.
_PART = re.compile(r'"(?:\\.|[^"\\])*"|\[(?:\\.|[^]\\])*\]| \(=.*|(?P<repeat>\{\d+, -?\d+\})|(?P<name>[\w.-]+)')
_COUNT = re.compile(r"\{(\d+),? ?(-1|\d*)\}")
_NOTHING, _LONGEST_REPEAT, _DEEPEST_RULE = r"[^\0-\U0010ffff]", 4, 100


class _Vocab(NamedTuple):
    spell: Speller
    table: VocabTable


@dataclass
class _Guide:
    language: Language
    attempts: list[tuple[bool, int]]
    start: int = -1


@dataclass
class _Place:
    """How far an output has been read. The state is None until its grammar starts."""

    request: "Request"
    guide: _Guide
    length: int = 0
    state: int | None = None
    free_tokens: int = 0
    spelled: bool = False


class Guides:
    """The automata of a batch's grammars in one table. They are built as passes pay for them, and only if asked for."""

    def __init__(self, requests: dict[int, "Request"], token_bytes: Sequence[bytes], device: torch.device) -> None:
        guide = functools.cache(lambda own: _Guide(own, list(_ATTEMPTS) if len(own.text) <= _LONGEST_SOURCE else []))
        self._places = {
            at: _Place(each, guide(each.rules.language)) for at, each in requests.items() if each.rules.language
        }
        self._token_bytes, self._device, self._credit = tuple(token_bytes), device, 0
        self._rows: list[list[int]] = []
        self._tables: dict[str, Tensor] = {}
        self._unspelled: list[bytes] = []

    def arguments(self, ids: Sequence[int]) -> dict[str, Any]:
        """The keywords of `tree_propose` for these requests as they stand. Call it once a pass."""
        self._credit += _STATES_A_PASS
        states = [self._state(self._places[index]) if index in self._places else -1 for index in ids]
        if max(states) < 0:
            return {}
        vocab = self._vocab.table._asdict()
        return {"states": torch.tensor(states, device=self._device), **self._tables, **vocab}

    def new_words(self) -> list[list[int]]:
        """How a value would spell the last words of each prompt whose output has just reached its first free text.

        Each list has a quote, the word without its space, and the token after it.
        """
        words: dict[bytes, bytes] = {}
        while self._unspelled:
            words.update(_WORD.findall(self._unspelled.pop()))
        if not words:
            return []
        spell = functools.cache(self._vocab.spell)
        spelled = ([*spell(b' "')[-1:], *spell(word), *spell(after)[:1]] for word, after in words.items())
        return [tokens for tokens in spelled if len(tokens) > 2]

    def _state(self, place: _Place) -> int:
        thinking, completion = place.request.thinking, place.request.completion
        prompt, guide, text_of = completion.prompt_token_ids, place.guide, place.request.vocab.text_of
        if place.state is None:
            start: int | None = 0
            if thinking is not None:
                history = prompt + completion.token_ids
                start = thinking.answer_start(history, place.length)
                if start is None or thinking.next_opening(history) is not None:
                    place.length = len(history)
                    return -1
            if not self._built(guide):
                return -1
            place.state, place.length = guide.start, max(start or 0, len(prompt))
        for token in completion.token_ids[place.length - len(prompt) :]:
            # An output that has left its guide goes on without one.
            if place.state >= 0 and (state := state_after(self._rows, place.state, text_of(token))) >= 0:
                free = self._rows[state].count(-1) < 256 - _FREE_BYTES
                place.state, place.free_tokens = state, place.free_tokens + 1 if free else 0
            else:
                place.state = -1
            place.length += 1
        if place.free_tokens and not place.spelled:
            place.spelled = True
            self._unspelled.append(b"".join(map(text_of, prompt[-_SPELLED_TOKENS:])))
        return place.state if place.free_tokens < _PROSE_TOKENS else -1

    def _built(self, guide: _Guide) -> bool:
        least = len(guide.language.text) // _CHARACTERS_A_STATE
        while guide.start < 0 and guide.attempts and self._credit + _STATES_A_PASS > max(least, guide.attempts[0][1]):
            outlined, most = guide.attempts.pop(0)
            transitions = _transitions(guide.language.ebnf(), outlined, most)
            self._credit -= max(least, most if transitions is None else len(transitions))
            if transitions is not None:
                guide.start, guesses = len(self._rows), automaton_guesses(transitions, self._vocab.spell)
                transitions = (transitions + guide.start).where(transitions >= 0, -1)
                self._rows += transitions.tolist()
                for name, rows in (("transitions", transitions), ("guesses", guesses)):
                    earlier = [self._tables[name]] if guide.start else []
                    self._tables[name] = torch.cat([*earlier, rows.to(self._device)])
        return guide.start >= 0

    @functools.cached_property
    def _vocab(self) -> _Vocab:
        return _vocab_of(self._token_bytes, self._device)


@functools.lru_cache(maxsize=2)
def _vocab_of(token_bytes: tuple[bytes, ...], device: torch.device) -> _Vocab:
    return _Vocab(Speller(token_bytes), pack_vocab(token_bytes, device=device))


def _transitions(ebnf: str, outlined: bool, most: int) -> Tensor | None:
    from xgrammar import Grammar

    try:
        grammar = Grammar.from_ebnf(ebnf)
        found = automaton(Grammar.from_ebnf(_outline(str(grammar))) if outlined else grammar, max_states=most)
    except (RuntimeError, UnicodeDecodeError):
        # Such as an xgrammar whose format is unknown. That may cost drafts, but must not fail a request.
        return None
    return None if found is None else found.transitions


def _outline(ebnf: str) -> str:
    """A like grammar that needs no stack and few states: no rule nests in itself, and no long repeat is counted."""
    bodies = dict(re.findall(r"^([\w.-]+).*? ::= (.*)$", ebnf, re.MULTILINE))
    outlined: dict[str, str] = {}

    def uncounted(count: re.Match[str]) -> str:
        return count[0] if max(int(count[1]), int(count[2] or 0)) <= _LONGEST_REPEAT else "+" if int(count[1]) else "*"

    def visit(*path: str) -> None:
        def rewritten(part: re.Match[str]) -> str:
            if part["repeat"] or body.startswith("Regex("):
                return _COUNT.sub(uncounted, part[0])
            if part[0].startswith(" (="):
                return ""
            if (name := part["name"]) not in bodies or name in outlined:
                return part[0]
            if name in path or len(path) > _DEEPEST_RULE:
                # A rule that ends with itself is only a loop.
                return name if name == path[-1] and body.startswith(")", part.end()) else _NOTHING
            visit(*path, name)
            return name

        body = bodies[path[-1]]
        outlined[path[-1]] = _PART.sub(rewritten, body)

    visit("root")
    return "\n".join(f"{name} ::= {body}" for name, body in outlined.items())
