"""Each mutant's smallest counterexample, so that a backend meets them all however few examples it can afford."""

import pytest
import torch

from tests.ops.replay import regressions_of, replay
from torch_specops import testing

ENTRIES = [pytest.param(op, each, id=f"{op}-{name}") for op in testing.OPS for name, each in regressions_of(op).items()]


@pytest.mark.parametrize(("op", "entry"), ENTRIES)
def test_op_does_not_have_the_fault(op, entry, device):
    replay(op, entry, getattr(torch.ops.specops, op), device)
