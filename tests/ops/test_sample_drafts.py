import math
from unittest import mock

from tests.mutants.declare import mutant
from tests.ops.calls import (
    BIG,
    ROWS,
    WALK,
)
from torch_specops.reference.noise import Noise

VALID = {
    **{name: ROWS[name] for name in ("logits", "cu_rows")},
    **{name: WALK[name] for name in ("temperature", "seeds", "param_slots")},
    "depths": [0, 1, 1, -1, 2],
    "seq_lens": [3, 3],
    "num_children": 2,
}
LAUNCHES = {"gpu": 3, "npu": 3}
WRONG = [("depths", [0, 1025, 1, 1, BIG])]


@mutant("sample_drafts")
def children_are_the_likeliest(call):
    """The children are the drafter's top tokens, whatever the target's noise."""
    with mock.patch.object(Noise, "scores", lambda self, x, stream: x):
        return call.run()


@mutant("sample_drafts")
def children_raced_at_the_root(call):
    """Every node's children get the noise of the step's first position."""
    return call.run(depths=call.depths.clamp(max=0))


def _with_the_targets_noise(call, **changes):
    """A draft that is to come with its distribution, raced under noise that `verify_drafts` uses too."""
    return call.run_host_kernel(**({"with_distribution": False} | changes if call.with_distribution else {}))


@mutant("sample_drafts", "joint_distribution")
def drafted_one_position_late(call):
    """A draft has the noise with which the target draws the token after it."""
    return _with_the_targets_noise(call, seq_lens=call.seq_lens + 1)


@mutant("sample_drafts", "joint_distribution")
def drafted_one_position_early(call):
    """A draft has the noise with which the target drew the token before it."""
    return _with_the_targets_noise(call, seq_lens=(call.seq_lens - 1).clamp(min=0))


@mutant("sample_drafts", "joint_distribution")
def drafted_at_one_position(call):
    """All drafts of a step have the same noise."""
    return _with_the_targets_noise(call, depths=call.depths.clamp(max=0))


@mutant("sample_drafts", "joint_distribution")
def drafter_keyed_by_position(call):
    """The drafter has a seed of its own, but a position that is drafted again gets the noise that it had."""
    return _with_the_targets_noise(call, seeds=~call.seeds)


@mutant("sample_drafts", "joint_distribution")
def unlikely_draft_dropped(call):
    """A draft with a chance below a quarter is withheld."""
    children, logprobs = call.run_host_kernel()
    return children.masked_fill(logprobs < math.log(0.25), -1), logprobs
