"""The error that a failed check raises, with its example written as Python source."""

import itertools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_specops.testing.calls import Args
from torch_specops.testing.features import schema_of
from torch_specops.testing.search import Failure

_IMPORTS = ["from math import inf, nan", "", "import torch", "from torch_specops import testing"]
_SHORTEST_RUN = 8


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


def source_of(args: Args) -> str:
    """An expression that rebuilds the call, given `torch`, `testing`, `inf` and `nan`."""
    return "dict(\n" + "".join(f"    {name}={_expression(value)},\n" for name, value in args.items()) + ")"


def _expression(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_expression, value))}]"
    if not isinstance(value, Tensor):
        return repr(value)
    if value.numel() == 0:
        source = f"torch.empty({tuple(value.shape)}, dtype={value.dtype})"
    else:
        dtype = "" if value.dtype in (torch.int64, torch.float32, torch.bool) else f", dtype={value.dtype}"
        source = f"torch.tensor({_literal(value.tolist(), value.dtype)}{dtype})"
    if value.stride() == torch.empty(value.shape, device="meta").stride() and value.storage_offset() == 0:
        return source
    return f"testing.strided({source}, {value.stride()}, {value.storage_offset()})"


def _literal(values: Any, dtype: torch.dtype) -> str:
    if not isinstance(values, list):
        return _number(values, dtype)
    parts: list[str] = []
    loose: list[str] = []
    for item, run in itertools.groupby(_literal(value, dtype) for value in values):
        count = len(list(run))
        if count < _SHORTEST_RUN:
            loose += [item] * count
        else:
            parts += [f"[{', '.join(loose)}]"] * bool(loose) + [f"[{item}] * {count}"]
            loose = []
    return " + ".join(parts + [f"[{', '.join(loose)}]"] * bool(loose or not parts))


def _number(value: Any, dtype: torch.dtype) -> str:
    """A short decimal that gives the same value in this dtype."""
    if not isinstance(value, float) or not value % 1 > 0 or dtype == torch.float64:
        return repr(value)
    if dtype == torch.bfloat16:
        return repr(float(f"{value:.4g}"))
    return repr(float(str(np.float32(value) if dtype == torch.float32 else np.float16(value))))
