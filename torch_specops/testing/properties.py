"""The list of properties, and which ops each holds for."""

from collections.abc import Callable
from dataclasses import dataclass

from torch_specops.testing.calls import OPS, Args
from torch_specops.testing.rounding import require_right
from torch_specops.testing.subject import Subject


@dataclass(frozen=True)
class Property:
    test: Callable[[Subject, Args], None]
    ops: tuple[str, ...] = OPS


def equals_reference(subject: Subject, args: Args) -> None:
    """The results are the reference's, or are shown to be within rounding of them."""
    require_right(subject.op, args, subject(args))


PROPERTIES = {each.test.__name__: each for each in (Property(equals_reference),)}
