"""Every property of every op, through torch.ops.specops on whichever backend is selected."""

import pytest
import torch

from torch_specops import testing


@pytest.mark.parametrize(("op", "name"), [(op, name) for op in testing.OPS for name in testing.properties_of(op)])
def test_property(op, name, profile):
    testing.check(op, getattr(torch.ops.specops, op), properties=[name], **profile)
