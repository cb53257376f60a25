"""The error that a failed check raises."""

import sys
from collections.abc import Callable
from typing import Any

from torch_specops.testing.features import schema_of
from torch_specops.testing.printing import source_of
from torch_specops.testing.search import Failure

_IMPORTS = ["from math import inf, nan", "", "import torch", "from torch_specops import testing"]


class Counterexample(AssertionError):
    """A property failed. `example` is the shrunk input, and `source` is code that fails on it again."""

    def __init__(self, name: str, failure: Failure, functions: dict[str, Callable[..., Any]], replay: str) -> None:
        """`replay` is the failing statement, with `{op}` wherever that op's function goes."""
        self.property_name, self.example, error = name, failure.example, failure.error
        self.reason = str(error) if type(error) is AssertionError else f"raised {type(error).__name__}: {error}"
        named = {op: _name_of(function) for op, function in functions.items()}
        imports = dict.fromkeys(line for _, line in named.values() if line)
        statement = replay.format(**{op: expression for op, (expression, _) in named.items()})
        self.source = "\n".join([*_IMPORTS, *imports, "", f"example = {source_of(self.example)}", statement])
        culprit = next(iter(functions)) if len(functions) == 1 else "the engine"
        super().__init__(f"{culprit} fails {name}: {self.reason}\n\n{self.source}")


def _name_of(function: Callable[..., Any]) -> tuple[str, str]:
    """An expression for the function, and the line that makes it available."""
    if schema := schema_of(function):
        return f"torch.ops.{schema.name.replace('::', '.')}", ""
    module, name = getattr(function, "__module__", ""), getattr(function, "__name__", "")
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is function:
        return name, f"from {module} import {name}"
    name = name if name.isidentifier() else "function"
    return name, f"# `{name}` is the function that was checked."
