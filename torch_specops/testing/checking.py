"""The entry points: check a function, or replay one example on it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from torch_specops import reference
from torch_specops.testing import engine
from torch_specops.testing.calls import Args
from torch_specops.testing.counterexample import Counterexample
from torch_specops.testing.features import lacking, names_in
from torch_specops.testing.properties import PROPERTIES
from torch_specops.testing.search import Profile
from torch_specops.testing.subject import Subject

Function = Callable[..., Any]
Device = torch.device | str


def check(
    op: str,
    function: Function,
    *,
    device: Device = "cpu",
    without: Iterable[str] = (),
    properties: Iterable[str] | None = None,
    examples: int = 100,
    seed: int = 0,
    signatures: int | None = None,
    shrink_steps: int = 1000,
) -> list[str]:
    """Check a function that has an op's signature, and return the names of the properties that it was checked for.

    Args:
        op: the op's name.
        function: gets the required arguments by position and the optional ones by keyword. A keyword that its
            signature lacks is never passed.
        device: where its tensors go.
        without: the features (see `FEATURES`) and keywords that it lacks.
        properties: which to check. Default: all that `properties_of` lists.
        examples: random calls to compare with the reference. The other properties scale with it.
        seed: the same seed gives the same examples.
        signatures: 1, 2 or 3 keeps to that many combinations of dtypes and optional tensors, for a function that
            compiles for each.
        shrink_steps: about how many examples to try while shrinking a failure.

    Raises:
        Counterexample: an `AssertionError` whose message ends in code that fails again.

    Example:
        >>> from torch_specops import reference
        >>> check("check_stop", reference.check_stop, properties=["any_chunking"], examples=5)
        ['any_chunking']
    """
    without = names_in(without)
    names = properties_of(op, function, device=device, without=without) if properties is None else names_in(properties)
    subject, profile = _subject(op, function, device, without, names), Profile(examples, seed, signatures, shrink_steps)
    for name in names:
        if failure := PROPERTIES[name].find_failure(subject, profile):
            statement = f"testing.replay({op!r}, {{{op}}}, {name!r}, example{_keywords(device, without)})"
            raise Counterexample(name, failure, {op: function}, statement) from failure.error
    return names


def properties_of(
    op: str, function: Function | None = None, *, device: Device = "cpu", without: Iterable[str] = ()
) -> list[str]:
    """The properties that mean something for this op, on this device, without these features."""
    lacks = lacking(op, without, function)
    subject = Subject(op, function or getattr(reference, op), device, lacks)
    return [name for name, each in PROPERTIES.items() if each.applies_to(subject)]


def replay(
    op: str, function: Function, name: str, example: Args, *, device: Device = "cpu", without: Iterable[str] = ()
) -> None:
    """Test one property on one example, such as a printed counterexample or a call drawn from `arguments`."""
    PROPERTIES[name].run(_subject(op, function, device, names_in(without), [name]), example)


def check_engine(
    functions: Mapping[str, Function],
    *,
    device: Device = "cpu",
    examples: int = 100,
    seed: int = 0,
    shrink_steps: int = 1000,
) -> None:
    """Check several functions together in the engine model. The ops that are not given run their references."""
    profile = Profile(examples, seed, shrink_steps=shrink_steps)
    if failure := engine.find_failure(_engine_subjects(functions, device), profile):
        mapping = "".join(f"    {op}={{{op}}},\n" for op in functions)
        statement = f"functions = dict(\n{mapping})\ntesting.replay_engine(functions, example{_keywords(device, [])})"
        raise Counterexample("whole_engine", failure, dict(functions), statement) from failure.error


def replay_engine(functions: Mapping[str, Function], example: Args, *, device: Device = "cpu") -> None:
    """Play one scenario of `check_engine`."""
    engine.run(_engine_subjects(functions, device), example)


def _subject(op: str, function: Function, device: Device, without: list[str], names: list[str]) -> Subject:
    """Refuses properties that mean nothing for it."""
    if not callable(function):
        raise TypeError(f"the function for {op} must be callable, got {function!r}")
    # A device that does not exist is the caller's mistake, and must not pass for a fault of the function.
    torch.empty(0, device=device)
    applicable = properties_of(op, function, device=device, without=without)
    if not names:
        raise ValueError(f"there is nothing to check for {op}")
    if wrong := [name for name in names if name not in applicable]:
        raise ValueError(f"{wrong[0]!r} is not a property of this {op}, which has {', '.join(applicable)}")
    return Subject(op, function, device, lacking(op, without, function))


def _engine_subjects(functions: Mapping[str, Function], device: Device) -> list[Subject]:
    return [_subject(op, function, device, [], ["whole_engine"]) for op, function in functions.items()]


def _keywords(device: Device, without: list[str]) -> str:
    return (f", device={str(device)!r}" if str(device) != "cpu" else "") + (f", without={without}" if without else "")
