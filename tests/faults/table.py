"""`python -m tests.faults.table` finds and shrinks every fault, and rewrites the tables in docs/verification.md."""

import itertools
import sys
from pathlib import Path

import torch

from tests.faults import FAULTS
from torch_specops.testing.printing import literal_of

PAGE = Path(__file__).parents[2] / "docs" / "verification.md"
MARK = "<!-- `python -m tests.faults.table` writes the rest of this page. -->\n"
LONGEST_VALUE = 90
USUAL_DTYPES = (torch.int64, torch.float32, torch.uint8)


def brief(value):
    if isinstance(value, list) and value and isinstance(value[0], torch.Tensor):
        return f"[{', '.join(map(brief, value))}]"
    if not isinstance(value, torch.Tensor):
        return repr(value)
    text = literal_of(value).replace(".0,", ",").replace(".0]", "]")
    notes = [str(value.dtype).removeprefix("torch.")] * (value.dtype not in USUAL_DTYPES)
    notes += [f"strides {value.stride()}"] * (value.stride() != torch.empty(value.shape).stride())
    if len(text) > LONGEST_VALUE:
        text = f"<{' x '.join(map(str, value.shape))} values>"
    return text + (f" ({', '.join(notes)})" if notes else "")


def row(fault):
    found = fault.counterexample(shrink_steps=500)
    if found is None:
        sys.exit(f"{fault.function.__name__} was not caught")
    example = " ".join(f"{name}={brief(value)}" for name, value in found.example.items())
    return f"| `{fault.op}` | {fault.function.__doc__} | `{fault.caught_by}` | `{example}` | {found.reason} |\n"


def main():
    tables = ""
    for module, faults in itertools.groupby(FAULTS, lambda fault: fault.function.__module__):
        tables += f"\n### {sys.modules[module].__doc__}\n\n"
        tables += "| Op | Fault | Property | Shrunk example | What went wrong |\n| --- | --- | --- | --- | --- |\n"
        tables += "".join(map(row, faults))
    PAGE.write_text(PAGE.read_text().partition(MARK)[0] + MARK + tables)


if __name__ == "__main__":
    main()
