"""Guards the promise that a program written against a release keeps working.

The files in released/ were recorded from checkouts of the releases and are only ever read. If a test here fails, mend
the code. A release's interface is its ops' schemas, which saved programs name, and the imports, flags and plugins that
its README and users' pages show. Tokens that an earlier release has recorded are not repeated.
"""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import torch_specops
import torch_specops.distributed  # Registers the ops of the sharded step.
from tests.package.interface import breaks, interface
from tests.package.seeded import CALLS, generated

FOLDER = Path(__file__).with_name("released")
SHA256 = {
    "0.1.0-decomposed.pt2": "f182e85c87b3a9e86550a2d7754822cfc25357faf9b7f9ffe003e9d728b9c969",
    "0.1.0-exported.pt2": "e8cfad7cccf08cae846cce82e7e90becb75d30b8768665ab180410d23775d7e8",
    "0.1.0.json": "606682784cbbe88cc81fcecd2f0376d616114f9368c8514795ab4d809bd81fd5",
    "0.2.0-decomposed.pt2": "3893894cd5ae8837bbbd26f16eed2d822dafc2348257566dd31f3c71c3f60e77",
    "0.2.0-exported.pt2": "85608dca39c8bf7c884aec5e850ea44c77765c63899886db5dbc5b17589954ac",
    "0.2.0.json": "75a9c235d57187ea67453e1eac9fd97b38ec3a48a5c129e74bbbf1c781dc7bb1",
}
RELEASES = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}
TOKENS = {call: tokens for release in RELEASES.values() for call, tokens in release["tokens"].items()}
GENERATED = {form: tokens for release in RELEASES.values() for form, tokens in release["generate"].items()}


def test_the_records_are_untouched():
    assert {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in FOLDER.iterdir()} == SHA256


@pytest.mark.parametrize("version", RELEASES)
def test_the_released_interface_still_holds(version):
    released = RELEASES[version]["interface"]
    assert breaks(released, interface(released)) == []


def test_a_name_that_is_gone_is_a_break():
    gone = {name: ["a fact"] for name in ("torch.ops.specops.gone", "torch_specops.gone", "torch_specops.gone.name")}
    assert len(breaks(gone, interface(gone))) == len(gone)


@pytest.mark.parametrize("ops", [torch.ops.specops, torch_specops.reference], ids=["kernels", "reference"])
@pytest.mark.parametrize("call", CALLS)
def test_a_seed_keeps_its_tokens(call, ops):
    assert CALLS[call](ops) == TOKENS[call]


@pytest.mark.parametrize("form", GENERATED)
def test_a_seed_keeps_its_tokens_in_generate(form):
    assert generated(form) == GENERATED[form]


def test_a_seed_keeps_its_token_without_drafts():
    logits = (torch.arange(6 * 1000) * 37 % 101).view(6, 1000) / 25
    args = (logits, torch.arange(7), torch.zeros(6, 0, dtype=torch.int32), torch.full((6,), 0.8))
    seeds, positions = torch.tensor([0, 1, 42, -1, 2**40, 42]), torch.tensor([1, 1, 1, 1, 1, 2])
    for verify_drafts in (torch_specops.verify_drafts, torch_specops.reference.verify_drafts):
        assert verify_drafts(*args, seeds, positions)[0].flatten().tolist() == [464, 449, 557, 371, 553, 267]


@pytest.mark.parametrize("form", ["exported", "decomposed"])
@pytest.mark.parametrize("version", RELEASES)
def test_a_saved_program_loads_and_gives_the_same_results(version, form):
    """It calls each of the release's ops, and returns their outputs and what they wrote.

    That of 0.2.0 also writes to views, so once decomposed it names each op of `specops_views`.
    """
    program = torch.export.load(FOLDER / f"{version}-{form}.pt2")
    args, kwargs = program.example_inputs
    results = program.module()(*args, **kwargs)
    expected = {
        op: [torch.tensor(values, dtype=getattr(torch, dtype)) for dtype, values in tensors]
        for op, tensors in RELEASES[version]["program"].items()
    }
    # A logprob's last bit depends on the instruction set. Integers this small must be equal.
    torch.testing.assert_close(results, expected, rtol=1e-6, atol=0)


def test_importing_loads_no_optional_library():
    optional = {"transformers", "xgrammar", "vllm", "sglang", "triton", "torch_npu", "hypothesis", "rich"}
    code = (
        f"import sys, torch; old = set(sys.modules); import torch_specops; print((set(sys.modules) - old) & {optional})"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
