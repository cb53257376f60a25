"""The comparison with a release accepts what compatibility allows, and nothing else."""

import argparse
import enum
from typing import NamedTuple

import pytest
import torch

from tests.package.interface import breaks, describe, describe_command, schema_facts

SCHEMA = "op(Tensor(a!) x, SymInt n, *, Tensor? y=None, bool z=False) -> (Tensor first, Tensor second)"
SOURCE = """
def function(a, b=1, *, c=None): ...
def spread(a, *rest, **options): ...
class Reason(enum.IntEnum): NONE = 0; STOP = 1
class Result(NamedTuple): first: int; second: int
class Error(ValueError): ...
class State:
    def select(self, requests): ...
    def __len__(self): ...
    @property
    def done(self): ...
NAMES = ("one", "two")
"""
FLAGS = """
add("--prompt", required=True)
add("--seed", type=int, default=0)
add("--dtype", choices=("fp32", "bf16"))
add("--op", action="append")
"""


def of_schema(text):
    return {"op": schema_facts(torch._C.parse_schema(text))}


def of_source(text):
    names = {}
    exec(text, {"__name__": "example", "enum": enum, "NamedTuple": NamedTuple}, names)
    return {key: facts for name, value in names.items() for key, facts in describe(name, value).items()}


def of_flags(text):
    parser = argparse.ArgumentParser()
    exec(text, {"add": parser.add_argument})
    return describe_command("run", parser)


def broken_by(old, new):
    ((facts_of, text),) = [
        each for each in ((of_schema, SCHEMA), (of_source, SOURCE), (of_flags, FLAGS)) if old in each[1]
    ]
    return breaks(facts_of(text), facts_of(text.replace(old, new)))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("bool z=False", "bool z=False, Tensor? w=None"),
        ("def spread(a,", "def spread(a=None,"),
        ("c=None", "d=2, c=None"),
        ("b=1", "b=1, d=2"),
        ("b=1", "b: int = 1"),
        ("**options", "**keywords"),
        (", required=True", ""),
        ("NAMES =", "def another(a): ...\nNAMES ="),
        ("STOP = 1", "STOP = 1; LENGTH = 2"),
        ("    @property", "    def merge(self, other): ...\n    @property"),
        ("Error(ValueError)", "Error(UnicodeError)"),
        ('"two"', '"two", "three"'),
        ('"bf16"', '"bf16", "fp16"'),
        ('add("--op"', 'add("--new")\nadd("-o", "--op"'),
    ],
)
def test_an_addition_is_accepted(old, new):
    assert broken_by(old, new) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Tensor(a!) x", "Tensor x"),
        ("SymInt n", "int n"),
        ("SymInt n", "SymInt m"),
        ("SymInt n, *", "*, SymInt n"),
        ("*, Tensor? y=None", "Tensor? y=None, *"),
        ("Tensor? y=None, ", ""),
        ("bool z=False", "bool z=True"),
        ("bool z=False", "bool z=False, Tensor w"),
        ("bool z=False", "Tensor? w=None, bool z=False"),
        ("Tensor second", "Tensor second, Tensor third"),
        ("def function", "def renamed"),
        ("b=1", "b=2"),
        ("b=1", "b"),
        ("b=1", "d=2, b=1"),
        ("b=1, *", "*, b=1"),
        ("b=1, *", "b=1, /, *"),
        (", *, c=None", ""),
        ("c=None", "c=None, d"),
        ("*rest", "b=1, *rest"),
        (", **options", ""),
        ("STOP = 1", "STOP = 2"),
        ("; STOP = 1", ""),
        ("enum.IntEnum", "enum.Enum"),
        ("second: int", "second: int; third: int = 0"),
        ("first: int; second: int", "second: int; first: int"),
        ("Error(ValueError)", "Error(Exception)"),
        ("self, requests", "self, requests, more"),
        ("def select", "def _select"),
        ("def __len__", "def size"),
        ("    @property\n", ""),
        ('"one", "two"', '"one",'),
        ("--seed", "--random-seed"),
        ("type=int", "type=float"),
        ("default=0", "default=1"),
        ("default=0", "default=0, choices=(0, 1)"),
        ("default=0", "default=0, nargs=2"),
        ("default=0", "default=0, required=True"),
        ('"fp32", "bf16"', '"fp32",'),
        (', action="append"', ""),
        ('add("--op"', 'add("file")\nadd("--op"'),
    ],
)
def test_any_other_change_is_refused(old, new):
    assert broken_by(old, new) != []
