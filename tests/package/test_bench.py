import contextlib
from types import SimpleNamespace

import pytest
import torch

from benchmarks import baselines, compiled
from torch_specops import __version__
from torch_specops.bench import (
    BUILDERS,
    Contender,
    HeavyTailedData,
    SyntheticData,
    Workload,
    ratio,
    time_interleaved,
    time_kernels,
)
from torch_specops.cli import bench, main
from torch_specops.ops import OP_NAMES

DATA = SyntheticData(vocab=300, history_length=80)
SMALL = ["bench", "--vocab=64", "--history=32", "--seconds=0", f"--threads={torch.get_num_threads()}"]


def test_every_op_has_a_workload():
    assert {build(DATA, 2, "cpu", torch.float32).op for build in BUILDERS.values()} == set(OP_NAMES)


@pytest.mark.parametrize("name", ["verify_drafts, greedy", "verify_drafts, sampling"])
def test_verify_workloads_reach_every_row(name):
    _, num_new, _ = BUILDERS[name](DATA, 3, "cpu", torch.bfloat16).ours().run()
    assert num_new.tolist() == [6, 6, 6]


def test_the_tree_workload_walks_down_the_first_children():
    *_, path = BUILDERS["verify_tree"](SyntheticData(300, 7, 80), 3, "cpu", torch.bfloat16).ours().run()
    assert path.tolist() == [[0, 1, 3, 7, -1, -1, -1, -1]] * 3


@pytest.mark.parametrize(
    ("case", "kept"), {"controls": 6, "logprobs": 6, "top-p": 6, "everything": 6, "rejected": 1}.items()
)
def test_step_workloads_keep_what_their_names_say(case, kept):
    workload = BUILDERS[f"decode_step_, {case}"](HeavyTailedData(8000, history_length=80), 3, "cpu", torch.bfloat16)
    workload.ours().run()
    assert workload.args["lengths"].tolist() == [80 + kept] * 3


def test_in_place_inputs_are_restored():
    workload = BUILDERS["apply_grammar_bitmask_"](DATA, 2, "cpu", torch.float32)
    run, reset = workload.ours()
    run()
    assert workload.args["logits"].isinf().any()
    reset()
    assert torch.equal(workload.args["logits"], DATA.logits(12))


def test_every_run_follows_its_reset():
    calls = []
    contenders = {n: Contender(lambda n=n: calls.append(n), lambda n=n: calls.append(n.upper())) for n in "ab"}
    times = time_interleaved(contenders, torch.device("cpu"), seconds=0, min_rounds=2)
    assert "".join(calls) == "AaBb" + "AaBb" + "BbAa"
    assert [len(times[name]) for name in "ab"] == [2, 2]


def test_ratio_pairs_the_times():
    assert ratio([2, 30, 400], [1, 10, 100]).median == 3


def test_command_prints_a_row_for_each_workload(capsys):
    threads = str(torch.get_num_threads())
    assert (
        main(["bench", "--batch", "2", "--vocab", "64", "--history", "32", "--seconds", "0", "--threads", threads]) == 0
    )
    assert [line[:28].strip() for line in capsys.readouterr().out.splitlines()[4:]] == list(BUILDERS)


def test_command_refuses_an_unknown_device(capsys):
    assert main(["bench", "--device", "abacus"]) == 1
    assert capsys.readouterr().err.startswith("error: cannot use --device abacus")


def test_a_failing_workload_costs_no_other_timing(capsys, monkeypatch):
    monkeypatch.setitem(BUILDERS, "ngram_propose", lambda *_: 1 / 0)
    assert main([*SMALL, "--op=ngram_propose", "--op=check_stop", "--batch=1", "--also-batch=2"]) == 1
    printed = capsys.readouterr().out
    assert [printed.count(words) for words in ("FAILED", "ZeroDivisionError", "\ncheck_stop ")] == [2, 2, 2]


def test_heavy_tailed_rows_leave_top_p_few_blocks_to_skip():
    vocab = 192 * 256
    probs = HeavyTailedData(vocab).logits(64).softmax(1)
    ordered, maxima = probs.sort(descending=True).values, probs.view(64, -1, 256).amax(2)
    cut = ordered.gather(1, (ordered.cumsum(1) < 0.95).sum(1, keepdim=True))
    surviving, above_floor = ((maxima >= floor).sum(1).float() for floor in (cut, 0.05 / vocab))
    # SmolLM2-135M's ranges over three texts.
    assert 7 <= surviving.median() <= 41
    assert 99 <= surviving.quantile(0.9) <= 176
    assert 110 <= above_floor.median() <= 189


@pytest.fixture
def gpu(monkeypatch):
    """A stand-in for torch.cuda, whose clock only a replay moves: by 2 ms. Its tensors are the host's."""
    gpu = SimpleNamespace(device=torch.device("cuda:1"), now=0.0, calls=[])

    class Event:
        def __init__(self, enable_timing):
            self.timing, self.reached = enable_timing, False

        def record(self):
            gpu.calls.append("record")
            self.at, self.reached = gpu.now, False

        def synchronize(self):
            self.reached = True

        def elapsed_time(self, end):
            assert self.timing and end.timing and end.reached
            return end.at - self.at

    class Graph:
        def replay(self):
            gpu.calls.append("replay")
            gpu.now += 2

    def noting(name):
        return lambda argument: contextlib.nullcontext(gpu.calls.append(name or str(argument)))

    for name, value in {"Event": Event, "CUDAGraph": Graph, "graph": noting("capture"), "device": noting("")}.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: None)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "a stand-in")

    def on_host(make):
        return lambda *args, device=None, **options: make(*args, **options)

    for name in ("zeros", "ones", "full", "arange"):
        monkeypatch.setattr(torch, name, on_host(getattr(torch, name)))
    monkeypatch.setattr("torch_specops.bench.timing._COLD_BYTES", 4)
    return gpu


def test_a_gpu_is_timed_by_events_around_a_replay(gpu):
    contender = Contender(lambda: gpu.calls.append("run"), lambda: gpu.calls.append("reset"))
    assert time_kernels({"a": contender}, gpu.device, seconds=0, min_rounds=2) == {"a": [2000, 2000]}
    assert gpu.calls == ["cuda:1", "reset", "run", "capture", "run", *["reset", "record", "replay", "record"] * 2]


def test_the_report_of_a_gpu(gpu, monkeypatch, capsys):
    monkeypatch.setattr(bench, "usable_device", lambda name: gpu.device)
    monkeypatch.setattr(Workload, "to", lambda self, device, dtype, to=Workload.to: to(self, "cpu", dtype))
    # A real capture runs nothing, so an in-place op is not applied twice.
    monkeypatch.setattr("torch_specops.bench.timing.captured", lambda *_: torch.cuda.CUDAGraph().replay)
    assert main([*SMALL, "--dtype=bfloat16", "--also-batch", "1", "256"]) == 0
    head, *tables = capsys.readouterr().out.split("\n\n")
    assert head.startswith(f"triton backend on cuda:1 (a stand-in); torch-specops {__version__}, torch ")
    assert "A copy moves 268 GB/s" in head
    assert [table.split(" logits")[0] for table in tables] == [f"{n} requests, 64 bfloat16" for n in (32, 1, 256)]
    assert {line[28:40].strip() for table in tables for line in table.splitlines()[2:]} == {"2,000.0"}


def test_a_workload_is_shown_without_a_baseline_and_a_wrong_baseline_fails(monkeypatch, capsys):
    monkeypatch.setattr(compiled, "BUILDERS", {name: BUILDERS[name] for name in ("append_tokens_", "check_stop")})
    monkeypatch.setattr(baselines, "append_tokens_", lambda **_: None)
    monkeypatch.delattr(baselines, "check_stop")
    assert compiled.main(["--tiny"]) == 1
    printed = capsys.readouterr().out
    assert "agrees in only" in printed
    assert printed.splitlines()[-1].split()[::3] == ["check_stop", "none"]
