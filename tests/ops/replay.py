"""Reads and replays the regression examples: each mutant's smallest counterexample, in `regressions/<op>.ini`."""

import configparser
import math
from pathlib import Path

import torch

from torch_specops import testing

FOLDER = Path(__file__).with_name("regressions")


def file_of(op, folder=FOLDER):
    return folder / f"{op.rstrip('_')}.ini"


def regressions_of(op, folder=FOLDER):
    """For each mutant's name: its `fault`, how that `shows`, and the `property` and `example` that catch it."""
    entries = configparser.ConfigParser(interpolation=None)
    entries.read(file_of(op, folder))
    return {name: dict(entries[name]) for name in entries.sections()}


def replay(op, entry, function, device="cpu"):
    name = entry["property"]
    # Only the host has a thread count. Elsewhere the same long row is split between programs.
    if name == "any_thread_count" and name not in testing.properties_of(op, device=device):
        name = "equals_reference"
    example = eval(entry["example"], {"inf": math.inf, "nan": math.nan, "torch": torch, "testing": testing})
    testing.replay(op, function, name, example, device=device)
