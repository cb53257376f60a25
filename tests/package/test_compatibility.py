"""Guards the promise that a program written against a release keeps working.

After adding to the interface, record it with `python -m tests.package.test_compatibility`. A released line may gain
keyword arguments with defaults at its end; it may not change otherwise, or go.
"""

import enum
import inspect
import subprocess
import sys
from pathlib import Path

import torch

import torch_specops
from torch_specops.ops import OP_NAMES

SNAPSHOT = Path(__file__).with_name("interface.txt")


def signature(function):
    full = inspect.signature(function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in full.parameters.values()]
    return str(inspect.Signature(bare))


def describe(name, value):
    if inspect.ismodule(value):
        yield f"{name}: {', '.join(sorted(value.__all__))}"
    elif inspect.isclass(value) and issubclass(value, enum.Enum):
        yield f"{name}: {', '.join(f'{member.name}={member.value}' for member in value)}"
    elif inspect.isclass(value) and issubclass(value, Exception):
        yield f"{name}: a {value.__base__.__name__}"
    else:
        yield name + signature(value)
        for attribute, member in vars(value).items() if inspect.isclass(value) else ():
            if not attribute.startswith("_") and inspect.isroutine(member):
                yield f"{name}.{attribute}{signature(getattr(value, attribute))}"


def interface():
    schemas = [str(getattr(torch.ops.specops, op).default._schema) for op in sorted(OP_NAMES)]
    names = [line for name in sorted(torch_specops.__all__) for line in describe(name, getattr(torch_specops, name))]
    return [*schemas, *names]


def test_schemas_and_public_names_match_the_snapshot():
    assert interface() == SNAPSHOT.read_text().splitlines()


def test_a_seed_keeps_its_tokens():
    logits = (torch.arange(6 * 1000) * 37 % 101).view(6, 1000) / 25
    args = (logits, torch.arange(7), torch.zeros(6, 0, dtype=torch.int32), torch.full((6,), 0.8))
    seeds, positions = torch.tensor([0, 1, 42, -1, 2**40, 42]), torch.tensor([1, 1, 1, 1, 1, 2])
    for verify_drafts in (torch_specops.verify_drafts, torch_specops.reference.verify_drafts):
        assert verify_drafts(*args, seeds, positions)[0].flatten().tolist() == [464, 449, 557, 371, 553, 267]


def test_importing_loads_no_optional_library():
    optional = {"transformers", "xgrammar", "vllm", "sglang", "triton", "torch_npu", "hypothesis", "rich"}
    code = (
        f"import sys, torch; old = set(sys.modules); import torch_specops; print((set(sys.modules) - old) & {optional})"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(interface()) + "\n")
