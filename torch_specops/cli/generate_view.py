"""What `generate` prints: the live text on a terminal, the final text, JSON lines and speeds."""

import codecs
import contextlib
import dataclasses
import json
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.console import Console, Group
from rich.live import Live
from rich.rule import Rule
from rich.text import Text

from torch_specops.decoding.completion import Completion, Hypothesis, OnStep, TokenLogprob

_DRAFT_STYLE = "bold green"
# A model's output must not steer the terminal.
_CONTROLS = dict.fromkeys({*range(0x20), *range(0x7F, 0xA0)} - set(b"\t\n"), "\ufffd") | {ord("\r"): " "}


class Run(NamedTuple):
    completions: list[Completion]
    seconds: float

    @property
    def tokens(self) -> int:
        return sum(len(completion.token_ids) for completion in self.completions)


@contextlib.contextmanager
def streaming(pieces: Sequence[bytes], enabled: bool) -> Iterator[OnStep | None]:
    """On a terminal, show as much of each text's end as fits the screen while it grows."""
    console = Console(highlight=False)
    if not (enabled and console.is_terminal):
        yield None
        return

    def show(completions: Sequence[Completion]) -> None:
        shown = list(enumerate(completions, 1))
        if len(shown) > console.height // 3:
            shown = [pair for pair in shown if pair[1].finish_reason is None][: console.height // 3]
        parts: list[Rule | Text] = []
        for number, completion in shown:
            height = max((console.height - 1) // len(shown) - 1, 1)
            parts.append(Rule(f"prompt {number}, step {completion.steps}", style="dim", align="left"))
            text = _highlighted(completion, pieces, last=height * console.width)
            parts += text.wrap(console, console.width)[-height:]
        live.update(Group(*parts), refresh=True)

    with Live(console=console, auto_refresh=False, transient=True) as live:
        yield show


def print_text(completions: Sequence[Completion], pieces: Sequence[bytes]) -> None:
    console = Console(highlight=False)
    for number, completion in enumerate(completions, 1):
        if len(completions) > 1:
            print(f"--- prompt {number}")
        for place, hypothesis in enumerate(completion.beams or [completion], 1):
            if len(completion.beams) > 1:
                print(f"--- beam {place}, score {hypothesis.score:.4f}")
            if console.is_terminal:
                console.print(_highlighted(hypothesis, pieces), soft_wrap=True)
            else:
                print(hypothesis.text)
        _print_scores("prompt logprobs", completion.prompt_token_ids, completion.prompt_logprobs, pieces)
        _print_scores("logprobs", completion.token_ids, completion.logprobs, pieces)


def print_json(completions: Sequence[Completion]) -> None:
    for completion in completions:
        line = {field.name: getattr(completion, field.name) for field in dataclasses.fields(completion)}
        del line["from_draft"], line["score"], line["beams"]
        line["num_accepted"] = sum(completion.from_draft)
        if completion.beams:
            line |= {"score": completion.score, "beams": list(map(dataclasses.asdict, completion.beams))}
        for prefix in ("", "prompt_"):
            if entries := line.pop(f"{prefix}logprobs"):
                for key, column in (("logprobs", "logprob"), ("ranks", "rank"), ("top_logprobs", "top")):
                    line[prefix + key] = [entry and getattr(entry, column) for entry in entries]
        print(json.dumps(line))


def print_speed(run: Run) -> None:
    line = Text(_speed(run))
    if drafted := sum(completion.num_drafted for completion in run.completions):
        accepted = sum(sum(completion.from_draft) for completion in run.completions)
        line.append("; ").append(f"{accepted} of {drafted} drafts accepted", style=_DRAFT_STYLE)
    _report(line)


def print_comparison(drafted: Run, plain: Run) -> None:
    same = [one.token_ids for one in drafted.completions] == [one.token_ids for one in plain.completions]
    ratio = (drafted.tokens / drafted.seconds) / (plain.tokens / plain.seconds)
    _report(Text(f"Without drafts: {_speed(plain)}"))
    _report(Text(f"With drafts it ran {ratio:.2f}x as fast and gave {'the same' if same else 'different'} tokens."))


def _speed(run: Run) -> str:
    steps = sum(completion.steps for completion in run.completions)
    return f"{run.tokens} tokens, {run.tokens / steps:.2f} per step, {run.tokens / run.seconds:.1f} per second"


def _report(line: Text) -> None:
    """Figures go to stderr, so that a pipe gets only the text."""
    sys.stdout.flush()
    Console(stderr=True).print(line, soft_wrap=True)


def _highlighted(hypothesis: Hypothesis, pieces: Sequence[bytes], last: int | None = None) -> Text:
    """The text with its accepted drafts marked; with `last`, only about that many characters of its end."""
    decoder, text = codecs.getincrementaldecoder("utf-8")(errors="replace"), Text()
    drafted = hypothesis.from_draft if isinstance(hypothesis, Completion) else [False] * len(hypothesis.token_ids)
    for token, from_draft in zip(hypothesis.token_ids, drafted, strict=True):
        piece = decoder.decode(pieces[token] if token < len(pieces) else b"")
        text.append(piece.translate(_CONTROLS), style=_DRAFT_STYLE if from_draft else None)
    if hypothesis.finish_reason is not None:
        text.append(decoder.decode(b"", final=True))
        if len(text) > len(hypothesis.text):
            text.right_crop(len(text) - len(hypothesis.text))
    return text[-last:] if last and len(text) > last else text


def _print_scores(
    title: str, token_ids: Sequence[int], entries: Sequence[TokenLogprob | None], pieces: Sequence[bytes]
) -> None:
    def name(token: int) -> str:
        piece = pieces[token] if token < len(pieces) else b""
        return repr(piece.decode(errors="backslashreplace")) if piece else f"<{token}>"

    if entries:
        print(f"--- {title}")
    for token, entry in zip(token_ids, entries, strict=False):
        if entry is not None:
            top = "  ".join(f"{name(other)} {logprob:.3f}" for other, logprob in entry.top.items())
            print(f"{name(token):<20} {entry.logprob:8.3f}  rank {entry.rank:<6} {top}".rstrip())
