"""Every named tuple of ours can be an input and a result of a saved program."""

import subprocess
import sys

import pytest
import torch
from torch.utils import _pytree as pytree

import torch_specops as specops

NAMED = [value for value in vars(specops).values() if hasattr(value, "_fields")]


class Doubled(torch.nn.Module):
    def forward(self, given):
        return pytree.tree_map(lambda tensor: tensor * 2, given)


class Proposer(torch.nn.Module):
    def forward(self, state):
        return specops.ngram_propose(state.tokens[:, 0], state.lengths, 1, 2, 2), state.finished


def saved_and_loaded(module, example, path):
    torch.export.save(torch.export.export(module, (example,)), path)
    return torch.export.load(path).module()


def test_every_named_tuple_goes_in_and_comes_out(tmp_path):
    given = [named(*(torch.ones(2) for _ in named._fields)) for named in NAMED]
    results = saved_and_loaded(Doubled(), given, tmp_path / "named.pt2")(given)
    assert list(map(type, results)) == NAMED and specops.Verified in NAMED
    torch.testing.assert_close(results, Doubled()(given))


def test_a_program_with_a_beam_state_loads_in_a_new_process(tmp_path):
    state = specops.BeamState.start(torch.tensor([[1, 2, 1, 0]]), torch.tensor([3]), 2)
    saved_and_loaded(Proposer(), state, tmp_path / "proposer.pt2")
    code = (
        "import sys, torch, torch_specops; program = torch.export.load(sys.argv[1]);"
        "print(program.module()(*program.example_inputs[0])[0].drafts.tolist())"
    )
    run = subprocess.run([sys.executable, "-c", code, tmp_path / "proposer.pt2"], capture_output=True, text=True)
    assert run.stdout == "[[2, 1]]\n", run.stderr


@pytest.mark.parametrize(("named", "op"), [(specops.Verified, "verify_drafts"), (specops.Proposal, "ngram_propose")])
def test_an_input_loads_from_the_module_that_a_release_saved_it_under(named, op, tmp_path, monkeypatch):
    given, module = named(*(torch.ones(2) for _ in named._fields)), f"torch_specops.ops.{op}"
    with monkeypatch.context() as release:
        release.setitem(sys.modules, module, sys.modules[named.__module__])
        release.setattr(named, "__module__", module)
        torch.export.save(torch.export.export(Doubled(), (given,)), tmp_path / "old.pt2")
    assert type(torch.export.load(tmp_path / "old.pt2").example_inputs[0][0]) is named
