"""`python -m torch_specops COMMAND`. Each command is a module here with `add_arguments(parser)` and `run(args)`."""

import argparse
import importlib
import io
import os
import re
import sys
from collections.abc import Sequence

import torch

_COMMANDS = {
    "generate": "decode prompts with a transformers model, speculatively",
    "verify": "check the installed ops against their properties",
    "bench": "time each op against its memory roofline",
    "info": "print versions, backends and the instruction set",
}
# All but tabs and line ends.
_CONTROL_CODE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")


class CommandError(Exception):
    """A failure that the user can mend: shown as one line, without a traceback."""


def main(argv: Sequence[str] | None = None) -> int:
    """Every command's failures that are no fault of ours end here, without a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        try:
            return _run(sys.argv[1:] if argv is None else argv)
        finally:
            _flush()
    # The exit codes are those that a shell gives for SIGPIPE and SIGINT.
    except BrokenPipeError:
        return 141
    except KeyboardInterrupt:
        return 130
    except (CommandError, OSError) as error:
        message = str(error)
    except Exception as error:
        if not out_of_memory(error):
            raise
        message = f"out of memory; try smaller sizes. {error}"
    tell("error", message)
    return 1


def tell(kind: str, message: str) -> None:
    """One line on stderr. It may quote a file or a model."""
    print(f"{kind}: {as_text(' '.join(message.split()))}", file=sys.stderr)


def as_text(text: str) -> str:
    """The same number of characters, none of which can steer a terminal."""
    return _CONTROL_CODE.sub("\ufffd", text)


def out_of_memory(error: Exception) -> bool:
    # On the host torch raises a plain RuntimeError.
    on_host = any(words in str(error) for words in ("DefaultCPUAllocator", "Storage size calculation overflowed"))
    return on_host or isinstance(error, MemoryError | torch.OutOfMemoryError)


def _flush() -> None:
    try:
        print(end="", flush=True)
    except OSError:
        # Python would try again as it exits, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def _run(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m torch_specops")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in _COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        if name in argv[:1]:
            command = importlib.import_module(f"{__name__}.{name}")
            command.add_arguments(subparser)
    args = parser.parse_args(argv)
    return int(command.run(args))
