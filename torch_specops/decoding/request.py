"""One prompt with its settings in token ids, and how its completion grows and ends."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from torch_specops.decoding.completion import Completion, Hypothesis
from torch_specops.decoding.language import Language
from torch_specops.decoding.settings import Settings
from torch_specops.decoding.text import TextStream
from torch_specops.decoding.thinking import Thinking
from torch_specops.decoding.vocab import Vocab
from torch_specops.enums import Status, StopReason


@dataclass(frozen=True)
class Rules:
    """Settings as they apply to one model and tokenizer. Requests that share their settings share these."""

    settings: Settings
    stop_ids: list[int]
    bad_words: list[list[int]]
    markers: list[list[int]]
    language: Language | None


@dataclass
class Request:
    name: str
    rules: Rules
    seed: int
    max_tokens: int
    thinking: Thinking | None
    vocab: Vocab
    completion: Completion
    sample: int
    """Which of its prompt's `n` samples it is, from 1."""

    @property
    def settings(self) -> Settings:
        return self.rules.settings

    @property
    def length(self) -> int:
        return len(self.completion.prompt_token_ids) + len(self.completion.token_ids)

    def extend(self, token_ids: Sequence[int], reason: int, stop_index: int, overshoot: int, status: int) -> None:
        """Take a step's results."""
        self.completion.token_ids += token_ids
        # A row that could not be sampled does not matter if the request stopped before it.
        if reason:
            self.finish(self.completion, reason, stop_index, overshoot)
        elif status:
            self.fail(status)
        else:
            self.completion.text += self._stream.add(token_ids)

    def finish(self, hypothesis: Hypothesis, reason: int, stop_index: int, overshoot: int) -> None:
        """Fill in the text and why it ended, from the results of `check_stop`."""
        shown, cut = hypothesis.token_ids, 0
        if reason == StopReason.STOP_ID:
            hypothesis.stopped_by, shown = self.rules.stop_ids[stop_index], shown[:-1]
        elif reason == StopReason.STOP_STRING:
            hypothesis.stopped_by = string = self.settings.stop[stop_index]
            cut = overshoot + len(string.encode())
        hypothesis.text = self._text(shown, cut)
        if (thinking := self.thinking) is not None:
            # Without a grammar nothing marks an answer but the end marker.
            thinking = thinking if self.rules.language else thinking._replace(opening=[])
            if (start := thinking.answer_start(self.completion.prompt_token_ids + shown)) is not None:
                hypothesis.answer = self._text(shown[max(start - thinking.prompt_length, 0) :], cut)
        if reason == StopReason.STOP_ID:
            hypothesis.error = self._misfit(hypothesis)
        # This comes last, so that whoever finds it set, even after an interrupt, finds the rest.
        hypothesis.finish_reason = "error" if hypothesis.error else "length" if reason == StopReason.LENGTH else "stop"

    def fail(self, status: int) -> None:
        """End a request whose logits could not be sampled."""
        cause = "the grammar and the bans together leave no token"
        if status == Status.NOT_FINITE:
            cause = "its logits hold NaN or infinity, from the model or from a penalty or bias too large for fp32"
        self.completion.text = self._text(self.completion.token_ids)
        self.completion.error = f"{self.name} cannot go on: {cause}"
        self.completion.finish_reason = "error"

    @cached_property
    def _stream(self) -> TextStream:
        return TextStream(self.vocab, self.settings.stop)

    def _text(self, token_ids: Sequence[int], cut: int = 0) -> str:
        return TextStream(self.vocab).close(token_ids, cut)

    def _misfit(self, hypothesis: Hypothesis) -> str | None:
        if self.rules.language is None:
            return None
        answer = hypothesis.text if self.thinking is None else hypothesis.answer
        if answer is None:
            return f"{self.name} stopped before the end marker of its thinking, where its grammar would have started"
        try:
            self.rules.language.check(answer)
        except ValueError as error:
            return f"{self.name}: {error}"
        return None
