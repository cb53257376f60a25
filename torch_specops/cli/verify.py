"""`python -m torch_specops verify`: every property of the installed ops, on one device."""

import argparse
import importlib.util
import string
import tempfile
import textwrap

import torch

from torch_specops.backends import backend_for
from torch_specops.cli import CommandError
from torch_specops.cli.device import describe, usable_device
from torch_specops.ops import OP_NAMES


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
    if not importlib.util.find_spec("hypothesis"):
        raise CommandError("verify needs hypothesis: run pip install '.[testing]' in a clone of torch-specops")
    device = usable_device(args.device)

    from hypothesis.configuration import set_hypothesis_home_dir

    # Hypothesis would leave its caches in the working directory.
    with tempfile.TemporaryDirectory() as caches:
        set_hypothesis_home_dir(caches)
        marks = _check_all(ops, device, args)
    print(
        f"{marks.count('+')} passed, {marks.count('X')} failed on {device} "
        f"({backend_for(device.type)} backend, --examples {args.examples} --seed {args.seed})"
    )
    return int("X" in marks)


def _check_all(ops: list[str], device: torch.device, args: argparse.Namespace) -> list[str]:
    """Print each counterexample and each op's row at once, since a run on a device may be cut short."""
    from torch_specops import testing

    options = {"device": device, "without": args.without}
    try:
        properties = {op: testing.properties_of(op, **options) for op in ops}
    except ValueError as error:
        raise CommandError(str(error)) from error
    options |= {"examples": args.examples, "seed": args.seed, "signatures": args.signatures}

    def mark(op: str, name: str) -> str:
        if name not in properties[op]:
            return "."
        try:
            testing.check(op, getattr(torch.ops.specops, op), properties=[name], **options)
        except testing.Counterexample as counterexample:
            print(f"\n{counterexample}\n", flush=True)
            return "X"
        return "+"

    # Properties are lettered, so that all of them fit in 80 columns.
    checked = [name for name in testing.PROPERTIES if any(name in own for own in properties.values())]
    letters, width = string.ascii_letters.swapcase()[: len(checked)], max(map(len, ops))
    legend = ", ".join(f"{letter}={name}" for letter, name in zip(letters, checked, strict=True))
    print(describe(device), textwrap.fill(legend, 80), "+ holds   X fails   . does not apply", sep="\n")
    print("op".ljust(width), *letters, sep="  ", flush=True)
    marks: list[str] = []
    for op in ops:
        row = [mark(op, name) for name in checked]
        print(op.ljust(width), *row, sep="  ", flush=True)
        marks += row
    return marks
