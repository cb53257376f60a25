"""Checks for the plain values and lists that users set."""

import contextlib
import math
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral, Real
from typing import Any


def require_int(name: str, value: object, low: float, high: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    _require_between(name, int(value), low, high)


def require_number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> None:
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    # An int may be too large for a float.
    if not isinstance(value, int) and not math.isfinite(value):
        raise ValueError(f"{name} must be finite, got {value}")
    _require_between(name, value, low, high)


def odd_character(rest: str) -> str:
    """Names the character at which a parser stopped, if it is one that an editor slips in, such as a curly quote."""
    return "" if rest[:1].isascii() else f"; that is {rest[0]!r} ({unicodedata.name(rest[0], 'not ASCII').lower()})"


def require_text(name: str, value: object) -> None:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, got {type(value).__name__}")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{name} is not valid UTF-8") from None


def as_list(name: str, values: Any, *, ordered: bool = True) -> list[Any]:
    """The items of a sequence, iterator, array or tensor, or of a set where their order means nothing."""
    if hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, str):
        raise TypeError(f"{name} must be a list, got a single string")
    if isinstance(values, set | frozenset) and not ordered:
        return sorted(values, key=repr)
    if isinstance(values, bytes | bytearray | Mapping | set | frozenset) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a list, got {type(values).__name__}")
    return list(values)


@contextlib.contextmanager
def blaming(name: str) -> Iterator[None]:
    """Put the name of a prompt or a line before the message of a refusal."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(f"{name}: {error}") from None


def _require_between(name: str, value: Any, low: float, high: float) -> None:
    if not low <= value <= high:
        bounds = f"at least {low}" if high == math.inf else f"between {low} and {high}"
        raise ValueError(f"{name} must be {bounds}, got {value}")
