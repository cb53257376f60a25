"""Where a reasoning model's thinking lies in its tokens."""

from typing import NamedTuple

from torch_specops.decoding.vocab import Vocab
from torch_specops.reference.apply_thinking_budget import end_of_first


class Thinking(NamedTuple):
    """A request's markers, and where in its history they start to count."""

    start: list[int]
    end: list[int]
    turn_start: int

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
        return cls(start, end, turn_start)

    def answer_start(self, history: list[int]) -> int | None:
        return end_of_first(history, self.end, self.turn_start)
