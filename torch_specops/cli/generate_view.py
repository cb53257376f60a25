"""What a terminal shows while `generate` runs: the growing texts, or a progress bar."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from rich.console import Console, Group
from rich.live import Live
from rich.progress import MofNCompleteColumn, Progress
from rich.rule import Rule
from rich.text import Text

from torch_specops.cli.generate_output import Writer, highlighted
from torch_specops.decoding.job import Job
from torch_specops.decoding.request import Request

Show = Callable[[Sequence[int]], None]
"""Called after each forward pass with the numbers of the batch's requests."""


@contextlib.contextmanager
def streaming(job: Job) -> Iterator[Show]:
    """On a terminal, show as much of each text's end as fits the screen."""
    console = Console(highlight=False)
    if not console.is_terminal:
        yield lambda ids: None
        return

    def show(ids: Sequence[int]) -> None:
        shown = [job.requests[index] for index in ids]
        if len(shown) > console.height // 3:
            shown = [each for each in shown if each.completion.finish_reason is None][: console.height // 3]
        parts: list[Rule | Text] = []
        for request in shown:
            height = max((console.height - 1) // len(shown) - 1, 1)
            parts.append(Rule(f"{request.name}, step {request.completion.steps}", style="dim", align="left"))
            parts += _tail(request, height, console.width).wrap(console, console.width)[-height:]
        live.update(Group(*parts), refresh=True)

    with Live(console=console, auto_refresh=False, transient=True) as live:
        yield show


@contextlib.contextmanager
def progress(job: Job, writer: Writer | None, bar: bool) -> Iterator[Show]:
    """Write the results as they finish, with a bar below them if stderr is a terminal."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    display = Progress(*columns, console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
    task, live = display.add_task("prompts", total=len(job.requests)), bar and console.is_terminal

    def show(ids: Sequence[int]) -> None:
        display.update(task, completed=ids[0] + sum(job.completions[index].finish_reason is not None for index in ids))
        if writer is not None and writer.has_ready():
            # stdout may be the same terminal.
            display.live.stop()
            writer.write_ready()
            if live:
                display.start()

    with display if live else contextlib.nullcontext():
        yield show


def _tail(request: Request, height: int, width: int) -> Text:
    """The end of the text, from no more tokens than fill these lines."""
    token_ids, from_draft = request.completion.token_ids, request.completion.from_draft
    start, size, lines = len(token_ids), 0, 0
    while start and size < height * width and lines <= height:
        start -= 1
        piece = request.vocab.text_of(token_ids[start])
        size, lines = size + max(len(piece.decode(errors="replace")), 1), lines + piece.count(b"\n")
    return highlighted(token_ids[start:], from_draft[start:], request.vocab)
