"""Runs a call that has a wrong value."""

import re

import pytest
import torch

from torch_specops import backends


def checks_values(device):
    return backends.CHECK_VALUES or backends.backend_for(torch.device(device).type) in ("cpu", "reference")


def run_wrong(op, name, args, device):
    overload = getattr(torch.ops.specops, op).default
    before = {key: value.clone() for key, value in args.items() if isinstance(value, torch.Tensor)}
    if checks_values(device):
        with pytest.raises(ValueError, match=rf"specops\.{op}: .*{re.escape(name)}"):
            overload(**args)
    else:
        # The result is unspecified; the backend's harness traps any access outside the arguments.
        overload(**args)
        before = {a.name: before[a.name] for a in overload._schema.arguments if a.name in before and not a.is_write}
    for key, value in before.items():
        torch.testing.assert_close(args[key], value, rtol=0, atol=0, equal_nan=True, msg=f"{key} was written")
