"""The `verify` and `info` commands."""

import re
import sys

import pytest
import torch

from tests.ops.catalogue import MUTANT_NAMED
from torch_specops import _C, __version__, backends, testing
from torch_specops.cli import main


def test_verify_prints_a_table_and_succeeds(capsys):
    assert main(["verify", "--op", "spec_info_filter", "--op", "check_stop", "--examples", "2", "--seed", "5"]) == 0
    printed = capsys.readouterr().out
    for op in ("spec_info_filter", "check_stop"):
        assert re.search(f"^{op}.*", printed, re.MULTILINE)[0].count("+") == len(testing.properties_of(op))
    assert "any_chunking" in printed
    assert ", 0 failed on cpu" in printed


def test_verify_prints_the_counterexample_and_fails(capsys, monkeypatch):
    monkeypatch.setattr(torch.ops.specops, "append_tokens_", MUTANT_NAMED["write_lost_in_dtype_copy"])
    assert main(["verify", "--op", "append_tokens_", "--examples", "3"]) == 1
    printed = capsys.readouterr().out
    assert "append_tokens_ fails equals_reference" in printed
    assert "testing.replay('append_tokens_'" in printed
    assert re.search("^append_tokens_ +X", printed, re.MULTILINE)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--op", "ngram"], "there is no op 'ngram'"),
        (["--examples", "0"], "--examples must be at least 1"),
        (["--without", "stride"], "cannot switch off stride"),
        (["--device", "gpu"], "cannot use --device gpu"),
        (["--device", "meta"], "no kernels for 'meta'"),
        (["--device", "cuda:99"], "cannot use --device cuda:99"),
    ],
)
def test_verify_names_a_mistake_in_one_line(options, message, capsys):
    assert main(["verify", *options]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_verify_names_the_missing_extra(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "hypothesis", None)
    assert main(["verify"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: verify needs hypothesis: run pip install '.[testing]'")


def test_info_names_versions_backends_and_instruction_set(capsys):
    assert main(["info"]) == 0
    lines = dict(re.split("  +", line, maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert (lines["torch-specops"], lines["torch"]) == (__version__, torch.__version__)
    assert [lines[f"{kind} backend"].split()[0] for kind in ("cpu", "cuda", "npu")] == [
        backends.CPU_BACKEND,
        "triton",
        "npu",
    ]
    assert lines["instruction set"].split()[0] == _C.instruction_set()
