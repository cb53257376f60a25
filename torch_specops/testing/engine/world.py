"""A toy language model, and requests that use every control on it."""

import random
from dataclasses import dataclass, field

import torch
from torch import Tensor

from torch_specops.packing import pack_vocab

EOS = 0
SLOTS, MAX_PROMPT, MAX_OUTPUT = 3, 7, 10
_GRAMMAR_STATES = 4


class Model:
    """The next token's logits depend on the last two tokens, so text repeats and n-gram drafts are often right."""

    def __init__(self, vocab: int, seed: int) -> None:
        self.vocab = vocab
        # Only the first four and the last two tokens are likely, so that stop rules and bad words have work to do.
        self.likely = [0, 1, 2, 3, vocab - 2, vocab - 1]
        self._logits = torch.randn(2, vocab, vocab, generator=torch.Generator().manual_seed(seed)) * 1.5
        self._logits[..., self.likely[1:]] += 6
        self._logits[..., EOS] += 4.5
        pieces = (b"", b"a", b"b", b"ab", b"\xc3", b"\xa9b", b"bab")
        self.pieces = [pieces[token % len(pieces)] for token in range(vocab)]
        self.table = pack_vocab(self.pieces)._asdict()

    def logits(self, history: list[int]) -> Tensor:
        return self._logits[history[-2] % 2 if len(history) > 1 else 0, history[-1]]


class Request:
    """A prompt and its settings. The grammar is a small automaton whose last state allows only EOS."""

    def __init__(self, model: Model, seed: int) -> None:
        draw, likely = random.Random(seed), model.likely[1:]
        self.prompt = draw.choices(likely[:3], k=draw.randint(1, MAX_PROMPT))
        self.wants_prompt_logprobs = draw.random() < 0.5
        self.numbers = {
            "temperature": draw.choice((0.0, 0.8, 1.5)),
            "seeds": seed,
            "top_k": draw.choice((0, 0, 3)),
            "top_p": draw.choice((1.0, 0.9)),
            "min_p": draw.choice((0.0, 0.05)),
            "repetition": draw.choice((1.0, 1.25)),
            "frequency": draw.choice((0.0, 0.5)),
            "presence": draw.choice((0.0, 0.75)),
            "min_tokens": draw.choice((0, 2, 4, 6)),
            "max_tokens": draw.randint(3, MAX_OUTPUT),
        }
        self.stop_ids = draw.choice(([], [EOS], [EOS, draw.choice(likely)]))
        self.stop_strings = [
            b"".join(model.pieces[token] for token in draw.choices(likely, k=3))[-4:] or b"a"
            for _ in range(draw.randint(0, 2))
        ]
        self.bad_words = [draw.choices(likely, k=draw.choice((1, 2, 2, 2, 3))) for _ in range(draw.choice((0, 2, 4)))]
        self.bias = {token: draw.choice((-2.0, 1.5)) for token in draw.sample(model.likely, draw.randint(0, 2))}
        self.allowed = draw.sample(model.likely, draw.choice((0, 0, 4)))
        self.grammar = None
        if draw.random() < 0.5:
            self.grammar = [draw.sample(likely, 3) for _ in range(_GRAMMAR_STATES)] + [[EOS]]
        self.sentence_length = draw.randint(3, MAX_OUTPUT)
        self.numbers["thinking_budget"] = draw.choice((-1, -1, -1, 1, 3))
        self.turn_start = len(self.prompt) - 1
        start, (before, end, after) = draw.choice(([], self.prompt[-1:], likely[:1])), draw.sample(likely, 3)
        self.markers = {
            "start_marker": start,
            "end_marker": [end],
            "forced_ending": draw.choice(([], [before, end, after])),
        }

    def grammar_allows(self, output: list[int]) -> list[int] | None:
        if self.grammar is None:
            return None
        return self.grammar[-1 if len(output) >= self.sentence_length else sum(output) % _GRAMMAR_STATES]


@dataclass
class Outcome:
    """What a request has produced. It has ended once `ending` holds status, reason, stop_index and overshoot."""

    tokens: list[int] = field(default_factory=list)
    ending: tuple[int, ...] = ()
