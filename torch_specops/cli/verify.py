"""`python -m torch_specops verify`: every property of the installed ops, on one device."""

import argparse
import importlib.util
import tempfile
from typing import TYPE_CHECKING

import torch

from torch_specops import backends
from torch_specops.cli import CommandError
from torch_specops.ops import OP_NAMES

if TYPE_CHECKING:
    from rich.table import Table

# For each op and property, the message of its counterexample, or None if it holds.
Verdicts = dict[tuple[str, str], str | None]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cpu", help="such as cpu, cuda:1 or npu (default: cpu)")
    parser.add_argument("--op", action="append", metavar="NAME", help="check only this op; repeatable")
    parser.add_argument(
        "--examples", type=int, default=100, metavar="N", help="random calls for each op (default: 100)"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="the same seed gives the same examples")
    parser.add_argument(
        "--without", action="append", default=[], metavar="FEATURE", help="leave out a feature or keyword; repeatable"
    )
    parser.add_argument(
        "--signatures",
        type=int,
        choices=(1, 2, 3),
        help="keep to this many combinations of dtypes and optional tensors, where each costs a compile",
    )


def run(args: argparse.Namespace) -> int:
    ops = list(dict.fromkeys(args.op or sorted(OP_NAMES)))
    if unknown := [op for op in ops if op not in OP_NAMES]:
        raise CommandError(f"there is no op {unknown[0]!r}; the ops are {', '.join(sorted(OP_NAMES))}")
    if args.examples < 1:
        raise CommandError(f"--examples must be at least 1, got {args.examples}")
    if missing := [package for package in ("hypothesis", "rich") if not importlib.util.find_spec(package)]:
        raise CommandError(
            f"verify needs {' and '.join(missing)}: run pip install '.[testing]' in a clone of torch-specops"
        )
    device = _usable_device(args.device, ops)

    from hypothesis.configuration import set_hypothesis_home_dir
    from rich.console import Console

    # Hypothesis would leave its caches in the working directory.
    with tempfile.TemporaryDirectory() as caches:
        set_hypothesis_home_dir(caches)
        verdicts = _check_all(ops, device, args)
    failures = [message for message in verdicts.values() if message]
    for message in failures:
        print(message, end="\n\n")
    Console().print(_table(verdicts))
    print(
        f"{len(verdicts) - len(failures)} passed, {len(failures)} failed on {device} "
        f"({backends.backend_for(device.type)} backend, --examples {args.examples} --seed {args.seed})"
    )
    return 1 if failures else 0


def _usable_device(name: str, ops: list[str]) -> torch.device:
    try:
        device = torch.device(name)
        backends.backend_for(device.type)
        torch.empty(0, device=device)
        for op in ops:
            backends.kernel_for(op, device.type)
    # A build of torch without the device's runtime raises AssertionError.
    except (RuntimeError, AssertionError, ValueError, ImportError) as error:
        raise CommandError(f"cannot use --device {name}: {error}") from error
    return device


def _check_all(ops: list[str], device: torch.device, args: argparse.Namespace) -> Verdicts:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    from torch_specops import testing

    options = {"device": device, "without": args.without}
    try:
        verdicts: Verdicts = {(op, name): None for op in ops for name in testing.properties_of(op, **options)}
    except ValueError as error:
        raise CommandError(str(error)) from error
    options |= {"examples": args.examples, "seed": args.seed, "signatures": args.signatures}
    console = Console(stderr=True)
    columns = (BarColumn(), MofNCompleteColumn(), "{task.description}")
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("", total=len(verdicts))
        for op, name in verdicts:
            progress.update(task, description=f"{op}: {name}")
            try:
                testing.check(op, getattr(torch.ops.specops, op), properties=[name], **options)
            except testing.Counterexample as counterexample:
                verdicts[op, name] = str(counterexample)
            progress.advance(task)
    return verdicts


def _table(verdicts: Verdicts) -> "Table":
    """Properties are lettered, so that all of them fit in 80 columns."""
    from rich.table import Table

    from torch_specops.testing import PROPERTIES

    checked = [name for name in PROPERTIES if any(name == other for _, other in verdicts)]
    letters = {name: chr(ord("A") + index) for index, name in enumerate(checked)}
    legend = [f"{letter}  {name}" for name, letter in letters.items()]
    caption = "\n".join([*legend, "+ holds   X fails   . does not apply"])
    table = Table("op", *letters.values(), box=None, caption=caption, caption_justify="left", pad_edge=False)
    for op in dict.fromkeys(op for op, _ in verdicts):
        marks = {
            name: "[bold red]X" if message else "[green]+" for (own, name), message in verdicts.items() if own == op
        }
        table.add_row(op, *(marks.get(name, "[dim].") for name in checked))
    return table
