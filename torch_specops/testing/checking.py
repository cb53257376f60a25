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
    subject, profile = _subject(op, function, device, without), Profile(examples, seed, signatures, shrink_steps)
    names = properties_of(op, function, device=device, without=without) if properties is None else names_in(properties)
    if not names:
        raise ValueError(f"there is nothing to check for {op}")
    for name in names:
        _require_applies(name, subject)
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
    return _applicable(Subject(op, function or getattr(reference, op), device, lacks))


def replay(
    op: str, function: Function, name: str, example: Args, *, device: Device = "cpu", without: Iterable[str] = ()
) -> None:
    """Test one property on one example, such as a printed counterexample or a call drawn from `arguments`."""
    subject = _subject(op, function, device, without)
    _require_applies(name, subject)
    PROPERTIES[name].test(subject, example)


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


def _subject(op: str, function: Function, device: Device, without: Iterable[str]) -> Subject:
    if not callable(function):
        raise TypeError(f"the function for {op} must be callable, got {function!r}")
    # A device that does not exist is the caller's mistake, and must not pass for a fault of the function.
    torch.empty(0, device=device)
    return Subject(op, function, device, lacking(op, without, function))


def _engine_subjects(functions: Mapping[str, Function], device: Device) -> list[Subject]:
    subjects = [_subject(op, function, device, ()) for op, function in functions.items()]
    for subject in subjects:
        _require_applies("whole_engine", subject)
    return subjects


def _applicable(subject: Subject) -> list[str]:
    return [name for name, each in PROPERTIES.items() if each.applies_to(subject)]


def _require_applies(name: str, subject: Subject) -> None:
    if name not in (applicable := _applicable(subject)):
        raise ValueError(f"{name!r} is not a property of this {subject.op}, which has {', '.join(applicable)}")


def _keywords(device: Device, without: list[str]) -> str:
    return (f", device={str(device)!r}" if str(device) != "cpu" else "") + (f", without={without}" if without else "")
