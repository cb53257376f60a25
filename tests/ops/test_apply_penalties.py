import torch

from tests.mutants.declare import mutant
from tests.ops.calls import CONTEXT, PENALTIES, call, zeros

VALID = {**CONTEXT, **PENALTIES}
LAUNCHES = {"gpu": 3, "npu": 2}
WRONG = [("cu_rows", [0, 1, 5])]


def test_penalties_count_every_accepted_token(device):
    args = {"tokens": [[0, 3, 3, 4]], "lengths": [4], "prompt_lengths": [1], "drafts": [[-1]], "frequency": [1.0]}
    assert call("apply_penalties_", device, logits=zeros(1, 5), cu_rows=[0, 1], **args) == [[0, 0, 0, -2, -1]]


def test_penalties_see_the_drafts(device):
    args = {"tokens": [[0]], "lengths": [0], "prompt_lengths": [0], "drafts": [[0]], "frequency": [1.0]}
    assert call("apply_penalties_", device, logits=[[1.0, 0.5]] * 2, cu_rows=[0, 2], **args) == [[1, 0.5], [0, 0.5]]


@mutant("apply_penalties_", "whole_engine")
def penalties_ignore_drafts(call):
    """Every row is penalised for the history alone."""
    call.run(drafts=torch.full_like(call.drafts, -1))


@mutant("apply_penalties_")
def frequency_counts_prompt(call):
    """Frequency and presence count the prompt too."""
    call.run(prompt_lengths=torch.zeros_like(call.prompt_lengths))


@mutant("apply_penalties_")
def penalties_rounded_twice(call):
    """Half-precision logits are rounded after the repetition penalty and again at the end."""
    call.run(frequency=None, presence=None)
    call.run(repetition=None)


@mutant("apply_penalties_", "row_equals_plain_step")
def siblings_counted(call):
    """A node is penalised for every draft before it."""
    call.run(parents=None)
