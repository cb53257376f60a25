import pytest
import torch

from torch_specops.bench import BUILDERS, Contender, SyntheticData, ratio, time_interleaved
from torch_specops.cli import main
from torch_specops.ops import OP_NAMES

DATA = SyntheticData(vocab=300, history_length=80)


def test_every_op_has_a_workload():
    assert {build(DATA, 2, "cpu", torch.float32).op for build in BUILDERS.values()} == set(OP_NAMES)


@pytest.mark.parametrize("name", ["verify_drafts, greedy", "verify_drafts, sampling"])
def test_verify_workloads_reach_every_row(name):
    _, num_new, _ = BUILDERS[name](DATA, 3, "cpu", torch.bfloat16).ours().run()
    assert num_new.tolist() == [6, 6, 6]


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
    assert [line[:28].strip() for line in capsys.readouterr().out.splitlines()[2:]] == list(BUILDERS)


def test_command_refuses_an_unknown_device(capsys):
    assert main(["bench", "--device", "abacus"]) == 1
    assert capsys.readouterr().err.startswith("error: cannot use --device abacus")
