"""Lets our named tuples be the inputs and results of a program that `torch.export` saves."""

from typing import TypeVar

import torch
from torch.utils import _pytree as pytree

_Named = TypeVar("_Named", bound=type)


def exportable(named: _Named, *former_modules: str) -> _Named:
    """Saved programs hold the class's name and module, so a class that is renamed or moved must keep them here."""
    pytree._register_namedtuple(named, serialized_type_name=f"torch_specops.{named.__name__}")
    # An exported program stores its example inputs, and loads them with weights_only.
    torch.serialization.add_safe_globals([named, *((named, f"{each}.{named.__name__}") for each in former_modules)])
    return named
