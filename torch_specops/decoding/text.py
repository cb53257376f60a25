"""An output's text, made as its tokens arrive."""

import codecs
import itertools
from collections.abc import Iterable, Sequence

from torch_specops.decoding.vocab import Vocab


class TextStream:
    """Gives out only text that will stay: neither half a character, nor what may turn out to be a stop string."""

    def __init__(self, vocab: Vocab, stop: Sequence[str] = ()) -> None:
        self._vocab, self._stop = vocab, [string.encode() for string in stop]
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        # Stop strings are matched with the special tokens' names in place, though the text leaves those out.
        self._held = b""
        self._visible: list[bool] = []

    def add(self, token_ids: Iterable[int]) -> str:
        """The text that these tokens settle."""
        self._hold(token_ids)
        first = max(len(self._held) - max(map(len, self._stop), default=0), 0)
        for start in range(first, len(self._held)):
            tail = self._held[start:]
            if any(string.startswith(tail) for string in self._stop):
                return self._release(start)
        return self._release(len(self._held))

    def close(self, token_ids: Iterable[int], cut: int = 0) -> str:
        """The rest of the text, without the last `cut` bytes: those of a stop string and its overshoot."""
        self._hold(token_ids)
        return self._release(max(len(self._held) - cut, 0)) + self._decoder.decode(b"", final=True)

    def _hold(self, token_ids: Iterable[int]) -> None:
        pieces = [(self._vocab.spell([token]), bool(self._vocab.text_of(token))) for token in token_ids]
        self._held += b"".join(piece for piece, _ in pieces)
        self._visible += [visible for piece, visible in pieces for _ in piece]

    def _release(self, count: int) -> str:
        released = bytes(itertools.compress(self._held[:count], self._visible))
        self._held, self._visible = self._held[count:], self._visible[count:]
        return self._decoder.decode(released)
