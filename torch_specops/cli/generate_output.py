"""What `generate` writes for good: the results, as text or as JSON lines, and the speeds."""

import codecs
import contextlib
import json
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rich.console import Console
from rich.text import Text

from torch_specops.cli import as_text, tell
from torch_specops.decoding.completion import Completion, Hypothesis, TokenLogprob
from torch_specops.decoding.job import Job
from torch_specops.decoding.language import KINDS
from torch_specops.decoding.request import Request
from torch_specops.decoding.vocab import Vocab

DRAFT_STYLE = "bold green"


class Run(NamedTuple):
    completions: list[Completion]
    seconds: float

    @property
    def tokens(self) -> int:
        return sum(len(completion.token_ids) for completion in self.completions)


class Writer:
    """Writes each result once, whole, and in the prompts' order."""

    def __init__(self, job: Job, labels: Sequence[dict[str, Any]], as_json: bool) -> None:
        self._job, self._labels, self._as_json, self._next = job, labels, as_json, 0
        self.failed = False

    def has_ready(self) -> bool:
        return self._next < len(self._labels) and self._job.completions[self._next].finish_reason is not None

    def write_ready(self) -> None:
        """Write the results that no earlier prompt holds back."""
        while self.has_ready():
            with _interrupt_deferred():
                self._write(self._next)
                self._next += 1

    def write_finished(self) -> None:
        """Write all that is finished. After an interrupt, that may leave gaps."""
        while self._next < len(self._labels):
            self.write_ready()
            self._next += 1

    def _write(self, index: int) -> None:
        request, completion = self._job.requests[index], self._job.completions[index]
        if self._as_json:
            # JSON has no NaN or infinity.
            line = json.loads(json.dumps(self._labels[index] | _as_json(completion)), parse_constant=lambda _: None)
            print(json.dumps(line))
        elif completion.error is None:
            if len(self._labels) > 1:
                print(f"--- {request.name}")
            _print_text(completion, self._job.vocab)
        sys.stdout.flush()
        names = [f"{request.name}, beam {place}" for place in range(2, len(completion.beams) + 1)]
        for name, own in zip([request.name, *names], completion.beams or [completion], strict=True):
            if error := own.error or _cut_short(request, name, own):
                self.failed = True
                tell("error", error)


def _cut_short(request: Request, name: str, output: Hypothesis) -> str | None:
    """Warn of an output that ended earlier than was asked. If that leaves its grammar unfinished, return the error."""
    language, least = request.rules.language, request.settings.min_tokens
    ended = isinstance(output.stopped_by, int)
    limit = "max_tokens" if request.max_tokens == request.settings.max_tokens else "the model's context"
    cause = "its grammar" if ended else "a stop string" if output.stopped_by else limit
    if (count := len(output.token_ids) - ended) < least and (language or not ended):
        tell("warning", f"{name} was ended by {cause} after {count} tokens, short of min_tokens ({least})")
    if language and not ended:
        answer = output.answer if request.thinking else output.text
        if answer is None or not language.admits(answer):
            return f"{name} was cut by {cause}, and its {KINDS[language.kind]}'s output is unfinished"
        tell("warning", f"{name} was cut by {cause}, though its output fits its {KINDS[language.kind]}")
    return None


def highlighted(token_ids: Sequence[int], from_draft: Sequence[bool], vocab: Vocab) -> Text:
    """The tokens' text with the accepted drafts marked. A last character that is not whole is left out."""
    decoder, text = codecs.getincrementaldecoder("utf-8")(errors="replace"), Text()
    for token, drafted in zip(token_ids, from_draft, strict=True):
        piece = decoder.decode(vocab.text_of(token)).replace("\r", " ")
        text.append(as_text(piece), style=DRAFT_STYLE if drafted else None)
    return text


def print_speed(run: Run) -> None:
    line = Text(_speed(run))
    if drafted := sum(completion.num_drafted for completion in run.completions):
        accepted = sum(sum(completion.from_draft) for completion in run.completions)
        line.append("; ").append(f"{accepted} of {drafted} drafts accepted", style=DRAFT_STYLE)
    _report(line)


def print_comparison(drafted: Run, plain: Run) -> None:
    same = [one.token_ids for one in drafted.completions] == [one.token_ids for one in plain.completions]
    _report(Text(f"Without drafts: {_speed(plain)}"))
    if not plain.tokens:
        return
    ratio = (drafted.tokens / drafted.seconds) / (plain.tokens / plain.seconds)
    _report(Text(f"With drafts it ran {ratio:.2f}x as fast and gave {'the same' if same else 'different'} tokens."))


def _speed(run: Run) -> str:
    steps = sum(completion.steps for completion in run.completions)
    return f"{run.tokens} tokens, {run.tokens / steps:.2f} per step, {run.tokens / run.seconds:.1f} per second"


def _report(line: Text) -> None:
    """Figures go to stderr, so that a pipe gets only the text."""
    sys.stdout.flush()
    Console(stderr=True).print(line, soft_wrap=True)


@contextlib.contextmanager
def _interrupt_deferred() -> Iterator[None]:
    arrived: list[int] = []
    previous = signal.signal(signal.SIGINT, lambda number, frame: arrived.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
    if arrived:
        signal.raise_signal(signal.SIGINT)


def _print_text(completion: Completion, vocab: Vocab) -> None:
    console = Console(highlight=False)
    if console.is_terminal and any(completion.from_draft):
        text = highlighted(completion.token_ids, completion.from_draft, vocab)[: len(completion.text)]
        console.print(text + as_text(completion.text[len(text) :]), soft_wrap=True)
    else:
        for place, hypothesis in enumerate(completion.beams or [completion], 1):
            if len(completion.beams) > 1:
                print(f"--- beam {place}, score {hypothesis.score:.4f}")
            print(as_text(hypothesis.text))
    _print_scores("prompt logprobs", completion.prompt_token_ids, completion.prompt_logprobs, vocab)
    _print_scores("logprobs", completion.token_ids, completion.logprobs, vocab)


def _print_scores(title: str, token_ids: Sequence[int], entries: Sequence[TokenLogprob | None], vocab: Vocab) -> None:
    def name(token: int) -> str:
        piece = vocab.text_of(token)
        return repr(piece.decode(errors="backslashreplace")) if piece else f"<{token}>"

    if entries:
        print(f"--- {title}")
    for token, entry in zip(token_ids, entries, strict=False):
        if entry is not None:
            top = "  ".join(f"{name(other)} {logprob:.3f}" for other, logprob in entry.top.items())
            print(f"{name(token):<20} {entry.logprob:8.3f}  rank {entry.rank:<6} {top}".rstrip())


def _as_json(completion: Completion) -> dict[str, Any]:
    line = _hypothesis_as_json(completion)
    line |= {name: getattr(completion, name) for name in ("prompt_token_ids", "steps", "num_drafted")}
    line["num_accepted"] = sum(completion.from_draft)
    if completion.beams:
        line["beams"] = list(map(_hypothesis_as_json, completion.beams))
    for prefix in ("", "prompt_"):
        if entries := getattr(completion, f"{prefix}logprobs"):
            for key, column in (("logprobs", "logprob"), ("ranks", "rank"), ("top_logprobs", "top")):
                line[prefix + key] = [entry and getattr(entry, column) for entry in entries]
    return line


def _hypothesis_as_json(hypothesis: Hypothesis) -> dict[str, Any]:
    always = {name: getattr(hypothesis, name) for name in ("text", "token_ids", "finish_reason", "stopped_by")}
    optional = {name: getattr(hypothesis, name) for name in ("score", "answer", "error")}
    return always | {name: value for name, value in optional.items() if value is not None}
