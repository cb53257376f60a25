"""Watches the launches of a call."""

from unittest import mock

import torch
from triton.runtime.jit import JITFunction

from tests.ops.catalogue import VALID
from tests.ops.ranks import every_stage

# Stands for the four stages of the sharded step, which take the arguments of `decode_step_`.
SHARD_STAGES = "shard stages"
CALLS = VALID | {SHARD_STAGES: VALID["decode_step_"]}


def launched(op, args):
    """The compiled kernels that a call launches."""
    kernels, run = [], JITFunction.run
    with mock.patch.object(JITFunction, "run", lambda *given, **named: kernels.append(run(*given, **named))):
        every_stage(args) if op == SHARD_STAGES else getattr(torch.ops.specops, op)(**args)
    return kernels
