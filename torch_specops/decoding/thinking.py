"""Where a reasoning model's thinking lies in its tokens."""

from typing import NamedTuple

from torch_specops.decoding.vocab import Vocab
from torch_specops.reference.apply_thinking_budget import end_of_first


class Thinking(NamedTuple):
    """A request's markers, and where in its history they start to count."""

    start: list[int]
    end: list[int]
    turn_start: int
    prompt_length: int = 0
    opening: list[int] | None = None
    """An output that begins with these is in a thought. Empty if the prompt leaves one open, None if it ends one."""

    @classmethod
    def of(cls, prompt: list[int], start: list[int], end: list[int], vocab: Vocab) -> "Thinking":
        """Markers that the user mentioned, or that earlier turns hold, are none of this turn's thinking.

        The turn follows the prompt's last control token, such as `<|im_start|>`, and any end marker with text after it.
        """
        control = vocab.control_ids - {*start, *end}
        turn_start = next((place for place in range(len(prompt), 0, -1) if prompt[place - 1] in control), 0)
        while (ended := end_of_first(prompt, end, turn_start)) is not None:
            if not any(vocab.spell([prompt[place]]).strip() for place in range(ended, len(prompt))):
                break
            turn_start = ended
        opening = None if ended is not None else start if end_of_first(prompt, start, turn_start) is None else []
        return cls(start, end, turn_start, len(prompt), opening)

    def answer_start(self, history: list[int], since: int = 0) -> int | None:
        """Where the output is in no thought any more, if it is. No end marker lies in the first `since` tokens."""
        first = self.prompt_length
        if self.opening is None or history[first : first + len(self.opening)] != self.opening:
            return first
        return end_of_first(history, self.end, max(self.turn_start, since + 1 - len(self.end)))

    def next_opening(self, history: list[int]) -> int | None:
        """The start marker's next token, while the output may yet begin with it."""
        opening, count = self.opening or [], len(history) - self.prompt_length
        return opening[count] if count < len(opening) and history[self.prompt_length :] == opening[:count] else None
