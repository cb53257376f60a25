"""Guards the promise that a program written against a release keeps working.

The files in released/ were recorded from the release and are only ever read. If a test here fails, mend the code.
"""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import torch_specops
from tests.package.interface import breaks, interface
from tests.package.seeded import CALLS, generated

FOLDER = Path(__file__).with_name("released")
SHA256 = {
    "0.1.0-decomposed.pt2": "f182e85c87b3a9e86550a2d7754822cfc25357faf9b7f9ffe003e9d728b9c969",
    "0.1.0-exported.pt2": "e8cfad7cccf08cae846cce82e7e90becb75d30b8768665ab180410d23775d7e8",
    "0.1.0.json": "c8bb18617be5e2faccab556c47017184ee14ef92eca16ea314bfe39d35b4ba4b",
}
RELEASED = json.loads((FOLDER / "0.1.0.json").read_text())


def test_the_records_are_untouched():
    assert {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in FOLDER.iterdir()} == SHA256


def test_the_released_interface_still_holds():
    assert breaks(RELEASED["interface"], interface()) == []


@pytest.mark.parametrize("ops", [torch_specops, torch_specops.reference], ids=["kernels", "reference"])
@pytest.mark.parametrize("call", RELEASED["tokens"])
def test_a_seed_keeps_its_tokens(call, ops):
    assert CALLS[call](ops) == RELEASED["tokens"][call]


def test_a_seed_keeps_its_tokens_in_generate():
    assert generated() == RELEASED["generate"]["tokens"]


def test_a_seed_keeps_its_token_without_drafts():
    logits = (torch.arange(6 * 1000) * 37 % 101).view(6, 1000) / 25
    args = (logits, torch.arange(7), torch.zeros(6, 0, dtype=torch.int32), torch.full((6,), 0.8))
    seeds, positions = torch.tensor([0, 1, 42, -1, 2**40, 42]), torch.tensor([1, 1, 1, 1, 1, 2])
    for verify_drafts in (torch_specops.verify_drafts, torch_specops.reference.verify_drafts):
        assert verify_drafts(*args, seeds, positions)[0].flatten().tolist() == [464, 449, 557, 371, 553, 267]


@pytest.mark.parametrize("form", ["exported", "decomposed"])
def test_a_saved_program_loads_and_gives_the_same_results(form):
    """It calls each of the release's ops once, and returns their outputs and what they wrote."""
    program = torch.export.load(FOLDER / f"0.1.0-{form}.pt2")
    args, kwargs = program.example_inputs
    results = program.module()(*args, **kwargs)
    expected = {
        op: [torch.tensor(values, dtype=getattr(torch, dtype)) for dtype, values in tensors]
        for op, tensors in RELEASED["program"].items()
    }
    # A logprob's last bit depends on the instruction set. Integers this small must be equal.
    torch.testing.assert_close(results, expected, rtol=1e-6, atol=0)


def test_importing_loads_no_optional_library():
    optional = {"transformers", "xgrammar", "vllm", "sglang", "triton", "torch_npu", "hypothesis", "rich"}
    code = (
        f"import sys, torch; old = set(sys.modules); import torch_specops; print((set(sys.modules) - old) & {optional})"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
