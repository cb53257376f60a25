"""The tokens that a model is likely to write in each state of an automaton, for `tree_propose`."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_specops.limits import TABLE_WORDS
from torch_specops.reference.draft_table import TOKEN_BITS

# More bytes than this that lead to one state are free text, such as digits, and not a choice between words.
_MOST_CHOICES = 3
# Free text goes on four times as often as it ends in one of these.
_ENDINGS, _FREE_WEIGHT = b'",}])>\n', 4
_LONGEST_TEXT, _LEAST_CHANCE = 16, 0.01
# A guess has this many votes times its odds, and up to 100 times as many. The history's match gains the others.
_VOTES, _MATCH_VOTES = 20, 24


class Speller:
    """Spells bytes by merging the pair with the lowest id first, as BPE does. In another vocabulary that is a guess."""

    def __init__(self, token_bytes: Sequence[bytes]) -> None:
        # Of two tokens with the same bytes, the earlier is a byte fallback that the model seldom writes.
        self._ids = dict(zip(token_bytes[: 2**TOKEN_BITS], itertools.count()))
        self._ids.pop(b"", None)

    def __call__(self, text: bytes) -> list[int]:
        """The tokens of the text, up to the first byte that none has."""
        ids, never = self._ids, 2**TOKEN_BITS
        parts = [text] if text in ids else [text[i : i + 1] for i in range(len(text))]
        while len(parts) > 1:
            ranks = [ids.get(left + right, never) for left, right in itertools.pairwise(parts)]
            if (rank := min(ranks)) == never:
                break
            i = ranks.index(rank)
            parts[i : i + 2] = [parts[i] + parts[i + 1]]
        return [ids[part] for part in itertools.takewhile(ids.__contains__, parts)]


def automaton_guesses(transitions: Tensor, spell: Speller) -> Tensor:
    """The `guesses` of `tree_propose`, on the host: int32 `[S, 16]`. Once for each grammar.

    A state guesses the first token of each text that the grammar forces or offers as a choice from there.

    Example:
        >>> transitions = torch.full((3, 256), -1)  # "ab"
        >>> transitions[0, ord("a")], transitions[1, ord("b")] = 1, 2
        >>> (automaton_guesses(transitions, Speller([b"", b"a", b"b", b"ab"]))[:, 1] % 2**20).tolist()
        [3, 2, 0]
    """
    if transitions.dim() != 2 or transitions.shape[1] != 256 or (transitions >= len(transitions)).any():
        raise ValueError("transitions must have shape [states, 256], and lead only to its own states")
    edges: list[dict[int, list[int]]] = [defaultdict(list) for _ in range(len(transitions))]
    allowed = transitions >= 0
    for (state, byte), target in zip(allowed.nonzero().tolist(), transitions[allowed].tolist(), strict=True):
        edges[state][target].append(byte)
    choices, spelled = list(map(_choices, edges)), functools.cache(spell)

    rows = []
    for start in range(len(choices)):
        chances: dict[int, float] = defaultdict(float)
        waiting = [(b"", start, 1.0)]
        while waiting:
            text, state, chance = waiting.pop()
            # No token goes on past the end of a word.
            longer = [
                (text + byte, target, chance * share)
                for byte, target, share in (choices[state] if len(text) < _LONGEST_TEXT else ())
                if chance * share >= _LEAST_CHANCE and (byte.isalpha() or not text[-1:].isalpha())
            ]
            waiting += longer
            if (left := chance - sum(own for *_, own in longer)) > 1e-6 and (tokens := spelled(text)):
                chances[tokens[0]] += left
        likeliest = Counter(chances).most_common(TABLE_WORDS - 1)
        words = [round(_VOTES * chance / (1.01 - chance)) << TOKEN_BITS | token for token, chance in likeliest]
        rows.append([_MATCH_VOTES << TOKEN_BITS, *words, *[0] * (TABLE_WORDS - 1 - len(words))])
    return torch.tensor(rows, dtype=torch.int32, device="cpu").reshape(len(rows), TABLE_WORDS)


def _choices(edges: dict[int, list[int]]) -> list[tuple[bytes, int, float]]:
    """(byte, next state, chance) for the bytes worth guessing, from the bytes that lead to each state."""
    single = [(byte, target) for target, own in edges.items() if len(own) <= _MOST_CHOICES for byte in own]
    free = len(single) < sum(map(len, edges.values()))
    kept = [(byte, target) for byte, target in single if not free or byte in _ENDINGS]
    return [(bytes([byte]), target, 1 / (len(kept) + free * _FREE_WEIGHT)) for byte, target in kept]
