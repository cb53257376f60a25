"""Runs a call that has a wrong value."""

import re

import pytest
import torch

from torch_specops import backends
from torch_specops.ops import OPS
from torch_specops.ops._written import tensors_in


def checks_values(device):
    return backends.CHECK_VALUES or backends.backend_for(torch.device(device).type) in ("cpu", "reference")


def run_wrong(op, name, args, device):
    overload = getattr(torch.ops.specops, op).default
    before = {key: value.clone() for key, value in tensors_in(args).items()}
    if checks_values(device):
        with pytest.raises(ValueError, match=rf"specops\.{op}: .*{re.escape(name)}"):
            overload(**args)
    else:
        # The result is unspecified; the backend's harness traps any access outside the arguments.
        overload(**args)
        before = {key: value for key, value in before.items() if key.partition("[")[0] not in OPS[op].written}
    for key, value in before.items():
        torch.testing.assert_close(
            tensors_in(args)[key], value, rtol=0, atol=0, equal_nan=True, msg=f"{key} was written"
        )
