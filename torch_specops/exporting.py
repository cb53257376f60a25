"""Lets our named tuples be the inputs and results of a program that `torch.export` saves."""

from typing import TypeVar

import torch
from torch.utils import _pytree as pytree

_Named = TypeVar("_Named", bound=type)


def exportable(named: _Named) -> _Named:
    """Saved programs hold the class's name, so a class that is renamed must keep its old one here."""
    pytree._register_namedtuple(named, serialized_type_name=f"torch_specops.{named.__name__}")
    # An exported program stores its example inputs, and loads them with weights_only.
    torch.serialization.add_safe_globals([named])
    return named
