"""Each seeded fault's smallest counterexample, so that a backend meets them all however few examples it can afford."""

import pytest
import torch

from tests.faults.kept import KEPT
from torch_specops import testing


def replay(fault, function, device="cpu"):
    op, name, example = KEPT[fault]
    # Only the host has a thread count. Elsewhere the same long row is split between programs.
    if name == "any_thread_count" and name not in testing.properties_of(op, device=device):
        name = "equals_reference"
    testing.replay(op, function, name, example, device=device)


@pytest.mark.parametrize("fault", KEPT)
def test_op_does_not_have_the_fault(fault, device):
    replay(fault, getattr(torch.ops.specops, KEPT[fault][0]), device)
