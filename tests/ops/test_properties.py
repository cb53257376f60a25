"""Every property of every op, through torch.ops.specops on whichever backend is selected."""

import pytest
import torch

from torch_specops import reference, testing


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        device = metafunc.config.option.device
        pairs = [(op, name) for op in testing.OPS for name in testing.properties_of(op, device=device)]
        metafunc.parametrize(("op", "name"), [(op, name) for op, name in pairs if name != "whole_engine"])


def test_property(op, name, profile):
    testing.check(op, getattr(torch.ops.specops, op), properties=[name], **profile)


def test_whole_engine(profile):
    options = {name: value for name, value in profile.items() if name != "signatures"}
    testing.check_engine({op: getattr(torch.ops.specops, op) for op in testing.ENGINE_OPS}, **options)


@pytest.mark.long
@pytest.mark.parametrize("op", testing.OPS)
def test_reference_has_every_property(op):
    assert testing.check(op, getattr(reference, op), examples=20) == testing.properties_of(op)
