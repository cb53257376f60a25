"""Watches the launches of a call."""

from unittest import mock

import torch
from triton.runtime.jit import JITFunction


def launched(op, args):
    """The compiled kernels that a call launches."""
    kernels, run = [], JITFunction.run
    with mock.patch.object(JITFunction, "run", lambda *given, **named: kernels.append(run(*given, **named))):
        getattr(torch.ops.specops, op)(**args)
    return kernels
