"""The public interface, as facts about each name. A version is compatible with a release if every fact still holds.

What must not grow, such as the required arguments or a named tuple's fields, is therefore one fact.
"""

import argparse
import contextlib
import dataclasses
import enum
import importlib.metadata
import inspect
import pkgutil
import re
from unittest import mock

from torch_specops import Settings, cli

PROTOCOLS = ("__call__", "__getitem__", "__iter__", "__len__")
# These flags' defaults are those of `Settings` and `DraftPolicy`, which have facts of their own.
SETTINGS = {"min_match", *(field.name for field in dataclasses.fields(Settings))}


def breaks(released, current):
    """The facts of the release that hold no more."""
    return [
        f"{name}: {fact}"
        for name, facts in released.items()
        for fact in facts
        if not any(_implies(known, fact) for known in current.get(name, ()))
    ]


def _implies(known, fact):
    """No program notices that an argument became optional, or what `**keywords` is called."""
    if known.startswith("requires (") and fact.startswith("requires ("):
        return set(re.findall(r"[\w-]+", known)) <= set(re.findall(r"[\w-]+", fact))
    was_required = re.sub(r"^(\d+: )(?:(Tensor)\?( ))?(\w+)=None$", r"\1\2\3\4", known)
    return fact in (known, was_required) or (known.startswith("keyword: **") and fact.startswith("keyword: **"))


def interface(names):
    """The facts about those of these ops and imports that exist, and about every command and plugin."""
    facts = {}
    for name in names:
        with contextlib.suppress(AttributeError, ImportError):
            if name.startswith("torch.ops."):
                facts[name] = schema_facts(pkgutil.resolve_name(f"torch:{name.removeprefix('torch.')}").default._schema)
            elif name.startswith("torch_specops.") and name not in facts:
                # An op's function hides the module of the same name.
                facts |= describe(name, pkgutil.resolve_name(":".join(name.rsplit(".", 1))))
    for command in _commands(_parser(["--help"])):
        facts |= describe_command(command, _commands(_parser([command]))[command])
    plugins = importlib.metadata.distribution("torch-specops").entry_points
    return facts | {"entry points": sorted(f"{plugin.group} has {plugin.name}" for plugin in plugins)}


def schema_facts(schema):
    """Compiled programs pass keywords by position too, so a new one must come last."""
    inputs, outputs = str(schema).partition("(")[2].split(") -> ")
    arguments = [argument for argument in inputs.split(", ") if argument != "*"]
    positional = [each.name for each in schema.arguments if not each.kwarg_only]
    required = [each.name for each in schema.arguments if not each.has_default_value()]
    return [
        *(f"{index}: {argument}" for index, argument in enumerate(arguments)),
        f"takes {len(positional)} by position",
        f"requires ({', '.join(required)})",
        f"returns {outputs}",
    ]


def describe(name, value):
    """The facts about a value and about its public members, by name."""
    if inspect.ismodule(value):
        return {name: ["a module"]}
    if inspect.isclass(value):
        return _describe_class(name, value)
    if callable(value):
        return {name: _signature_facts(value)}
    return {name: [f"a {type(value).__name__}", *(f"has {item}" for item in value)]}


def describe_command(command, parser):
    flags = [action for action in parser._actions if action.dest != "help"]
    required = [(action.option_strings or [action.dest])[0] for action in flags if action.required]
    facts = {f"command {command}": [f"requires ({', '.join(required)})"]}
    for action in flags:
        for flag in action.option_strings or [action.dest]:
            facts[f"command {command} {flag}"] = [
                f"{type(action).__name__.strip('_')}, nargs={action.nargs}",
                f"reads {type((action.type or str)('20')).__name__.removeprefix('Posix')}",
                *([] if command == "generate" and action.dest in SETTINGS else [f"defaults to {action.default!r}"]),
                *(f"takes {choice}" for choice in action.choices or ["any value"]),
            ]
    return facts


def _describe_class(name, cls):
    own = [base for base in cls.__mro__ if base.__module__ == cls.__module__ or "torch_specops" in base.__module__]
    facts = [
        f"subclasses {base.__name__}" for base in cls.__mro__[1:-1] if base.__module__ == "builtins" or base in own
    ]
    if issubclass(cls, enum.Enum):
        # Only an IntEnum's values are seen by programs: they come in tensors.
        return {name: facts + [f"{each.name}={each.value}" if isinstance(each, int) else each.name for each in cls]}
    if issubclass(cls, tuple):
        facts.append(f"unpacks to ({', '.join(cls._fields)})")
    # Programs catch our exceptions, and do not make them.
    described = {name: facts if issubclass(cls, Exception) else facts + _signature_facts(cls)}
    for member in (member for base in own for member in vars(base) if member[0] != "_" or member in PROTOCOLS):
        if isinstance(value := getattr(cls, member), property):
            described[f"{name}.{member}"] = ["a property"]
        elif inspect.isroutine(value):
            described[f"{name}.{member}"] = _signature_facts(value)
    return described


def _signature_facts(function):
    facts, required = [], []
    for index, each in enumerate(inspect.signature(function).parameters.values()):
        place = {each.KEYWORD_ONLY: "keyword", each.VAR_KEYWORD: "keyword", each.POSITIONAL_ONLY: f"only {index}"}
        facts.append(f"{place.get(each.kind, index)}: {each.replace(annotation=each.empty)}")
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            required.append(each.name)
    return [*facts, f"requires ({', '.join(sorted(required))})"]


class _Built(BaseException):
    """Carries the parser out of `main` before it parses."""


def _parser(argv):
    def stop(parser, *args, **kwargs):
        raise _Built(parser)

    try:
        with mock.patch.object(argparse.ArgumentParser, "parse_known_args", stop):
            cli.main(argv)
    except _Built as built:
        return built.args[0]


def _commands(parser):
    return next(action.choices for action in parser._actions if isinstance(action, argparse._SubParsersAction))
