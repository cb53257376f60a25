"""Checks any function with an op's signature against the op's properties."""

from collections.abc import Callable
from typing import Any

import torch

from torch_specops.testing.calls import OPS, Args
from torch_specops.testing.printing import source_of
from torch_specops.testing.properties import PROPERTIES
from torch_specops.testing.search import rounds, search
from torch_specops.testing.strategies import arguments
from torch_specops.testing.subject import Subject
from torch_specops.testing.views import strided

__all__ = ["OPS", "arguments", "check", "properties_of", "replay", "strided"]


def properties_of(op: str) -> list[str]:
    return [name for name, each in PROPERTIES.items() if op in each.ops]


def replay(op: str, function: Callable[..., Any], name: str, args: Args, *, device: torch.device | str = "cpu") -> None:
    PROPERTIES[name].test(Subject(op, function, device), args)


def check(
    op: str,
    function: Callable[..., Any],
    *,
    properties: list[str],
    device: torch.device | str = "cpu",
    examples: int = 100,
    seed: int = 0,
    signatures: int | None = None,
    shrink_steps: int = 300,
) -> None:
    for name in properties:
        for index, scale, count in rounds(examples):
            signature = None if signatures is None else (index - 1) % signatures
            failure = search(
                arguments(op, scale=scale, signature=signature),
                lambda args, name=name: replay(op, function, name, args, device=device),  # type: ignore[misc]
                count,
                f"{op} {name} {seed} {index}",
                shrink_steps,
            )
            if failure:
                raise AssertionError(
                    f"{op} fails {name}: {failure.error}\n\nargs = {source_of(failure.example)}\n"
                    f"testing.replay({op!r}, torch.ops.specops.{op}, {name!r}, args)"
                ) from failure.error
