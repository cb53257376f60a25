"""`python -m tests.faults.keep [FAULT ...]` finds and shrinks a counterexample for each fault, and writes kept.py.

It searches for the named faults and for those that have none yet. The others keep theirs.
"""

import re
import sys
from pathlib import Path

from tests.faults import FAULTS
from torch_specops.testing.printing import source_of

KEPT_FILE = Path(__file__).with_name("kept.py")
HEADER = '''"""Every seeded fault: what it is, how it shows, and its op, property and smallest counterexample.

`python -m tests.faults.keep` writes this file, and tests/ops/test_kept.py replays it on every backend.
"""

# ruff: noqa: C408, E501
# fmt: off
from math import inf, nan

import torch

from torch_specops import testing

KEPT = {}
'''
# These take hundreds of calls or thousands of requests, where one call compared with the reference shows the fault.
TOO_SLOW_TO_REPLAY = ("whole_engine", "joint_distribution")
SEEDS = 30


def counterexample_of(fault):
    caught_by = "equals_reference" if fault.caught_by in TOO_SLOW_TO_REPLAY else fault.caught_by
    for seed in range(SEEDS):
        found = fault._replace(function=fault.in_kernel, caught_by=caught_by).counterexample(
            seed=seed, shrink_steps=500
        )
        # A crash of the faulty function is not the fault.
        if found and type(found.__cause__) is AssertionError:
            return found
    sys.exit(f"{caught_by} does not catch {fault.name}")


def entry_of(fault):
    found = counterexample_of(fault)
    return (
        f"# {fault.function.__doc__}\n# -> {found.reason}\n"
        f"KEPT[{fault.name!r}] = {fault.op!r}, {found.property_name!r}, {source_of(found.example)}\n"
    )


def main(names, path=KEPT_FILE, faults=FAULTS):
    if unknown := set(names) - {fault.name for fault in faults}:
        sys.exit(f"there is no fault {', '.join(sorted(unknown))}")
    text = path.read_text() if path.exists() else ""
    entries = {match[1]: match[0] for match in re.finditer(r"^# .*\n# -> .*\nKEPT\['(\w+)'(?:.+\n)+", text, re.M)}

    def write():
        path.write_text("\n".join([HEADER, *(entries[fault.name] for fault in faults if fault.name in entries)]))

    write()
    for fault in faults:
        if fault.name in names or fault.name not in entries:
            print(fault.name, flush=True)
            entries[fault.name] = entry_of(fault)
            write()


if __name__ == "__main__":
    main(sys.argv[1:])
