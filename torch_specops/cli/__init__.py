"""`python -m torch_specops COMMAND`. Each command is a module here with `add_arguments(parser)` and `run(args)`."""

import argparse
import importlib
import sys
from collections.abc import Sequence

_COMMANDS = {
    "generate": "decode prompts with a transformers model, speculatively",
    "verify": "check the installed ops against their properties",
    "bench": "time each op against its memory floor",
    "info": "print versions, backends and the instruction set",
}


class CommandError(Exception):
    """A failure that the user can mend: shown as one line, without a traceback."""


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="python -m torch_specops")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in _COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        if name in argv[:1]:
            command = importlib.import_module(f"{__name__}.{name}")
            command.add_arguments(subparser)
    args = parser.parse_args(argv)
    try:
        return int(command.run(args))
    except CommandError as error:
        print(f"error: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
