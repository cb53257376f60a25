"""Failures that any command can meet: none prints a traceback."""

import io
import os
import subprocess
import sys

import pytest
import torch

from torch_specops.cli import info, main

BENCH = ["bench", "--op=ngram_propose", "--seconds=0", f"--threads={torch.get_num_threads()}"]


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        yield pipe


def test_a_process_whose_reader_left_ends_in_silence(closed_pipe):
    result = subprocess.run([sys.executable, "-m", "torch_specops", "info"], stdout=closed_pipe, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.parametrize("argv", [BENCH, ["verify"], ["generate", "--help"]], ids=lambda argv: argv[0])
def test_a_closed_pipe(argv, closed_pipe, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdout", closed_pipe)
    assert main(argv) == 141
    assert capsys.readouterr().err == ""


def test_a_full_disk(capsys, monkeypatch):
    with open("/dev/full", "w") as full:
        monkeypatch.setattr(sys, "stdout", full)
        assert main(["info"]) == 1
    assert capsys.readouterr().err == "error: [Errno 28] No space left on device\n"


def test_an_ascii_locale(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    monkeypatch.setattr(info, "run", lambda args: print("café") or 0)
    assert (main(["info"]), main(BENCH)) == (0, 0)
    printed = sys.stdout.buffer.getvalue()
    assert printed.startswith(b"caf?\n")
    assert printed.count(b"?") == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--vocab=16777217"], "--vocab must be at least 16 and at most 16777216, got 16777217"),
        (["--batch=100000", "--vocab=16777216"], "the inputs alone take 40,267 GB"),
        (["--batch=0"], "--batch must be at least 1"),
        (["--also-batch", "1", "0"], "--batch must be at least 1"),
        ([f"--history={10**30}"], "--history must be"),
        ([f"--threads={10**30}"], "--threads must be"),
    ],
)
def test_a_size_that_bench_cannot_take_gets_one_line(flags, message, capsys):
    assert main(["bench", *flags]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize("allocate", [lambda: torch.empty(2**58), lambda: torch.empty(2**62), lambda: bytes(2**60)])
def test_running_out_of_memory_gets_one_line(allocate, capsys, monkeypatch):
    monkeypatch.setattr("torch_specops.bench.SyntheticData.history", lambda *_: allocate())
    assert main(BENCH) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: out of memory")


def test_a_fault_of_ours_keeps_its_traceback(monkeypatch):
    monkeypatch.setattr(info, "run", lambda args: torch.ones(2) + torch.ones(3))
    with pytest.raises(RuntimeError, match="size of tensor"):
        main(["info"])
