import pytest
import torch

import torch_specops as specops
from tests.mutants.declare import mutant
from tests.ops.calls import BIG, as_tensors, call

VALID = {"state_caches": [[[0.0, 1.0], [2.0, 3.0], [4.0, 5.0], [6.0, 7.0]]], "values": [[10.0, 11.0, 12.0, 13.0, 14.0]]}
VALID |= {"kept": [0, 2, 4, -1], "cu_kept": [0, 1, 3], "slots": [1, 0]}
VALID |= {"computed": [3, 2], "checkpoints": [[2], [3]], "interval": 2}
LAUNCHES = {"gpu": 1, "npu": 1}
WRONG = [
    *(("kept", value) for value in ([0, 2, 5, -1], [BIG, 2, 4, -1])),
    *(("cu_kept", value) for value in ([1, 1, 3], [0, 2, 1], [0, 1, 5], [0, -BIG, BIG])),
    *(("checkpoints", value) for value in ([[4], [3]], [[3], [3]], [[1], [3]], [[BIG], [BIG]])),
    *(("computed", value) for value in ([1, 2], [-BIG, 2])),
    ("slots", [1, 1]),
]
WRONG_IN_64_BITS = [("kept", [0, 2, 2**32 + 4, -1]), ("checkpoints", [[2**32 + 2], [3]])]


def test_a_step_without_drafts_starts_after_the_last_accepted_one(device):
    args = {"state_caches": [[[10]]], "values": [[11, 12, 13, 14]], "kept": [0, 1, 2], "cu_kept": [0, 3]}
    assert call("commit_states_", device, **args) == [[[13]]]


def test_a_window_follows_the_path_through_a_tree(device):
    args = {"state_caches": [[[1, 2, 3]]], "values": [[4, 50, 5]], "kept": [0, 2, -1], "cu_kept": [0, 2]}
    assert call("commit_states_", device, **args) == [[[3, 4, 5]]]


def test_a_checkpoint_that_a_step_jumps_over_is_saved(device):
    args = {"state_caches": [[[255], [0], [0]]], "values": [[256, 257, 258]], "kept": [0, 1, 2], "cu_kept": [0, 3]}
    saved = {"computed": [258], "checkpoints": [[2, 1]], "interval": 256}
    assert call("commit_states_", device, **args, **saved) == [[[258], [0], [256]]]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([], "state_caches has 1 tensors but values has 0"),
        ([torch.zeros(5, 1)], r"values\[0\] must have the shape"),
        ([torch.zeros(5).half()], r"values\[0\] must be torch.float32"),
        ([torch.zeros(())], r"values\[0\] must have shape"),
    ],
)
def test_values_that_do_not_fit_are_refused(device, values, message):
    with pytest.raises((ValueError, TypeError), match=message):
        specops.commit_states_(**as_tensors(VALID | {"values": values}, device))


@mutant("commit_states_")
def state_of_the_first_input(call):
    """Accepted drafts are forgotten: every place gets the request's first input."""
    kept = call.kept.clone()
    for start, end in zip(call.cu_kept[:-1].tolist(), call.cu_kept[1:].tolist(), strict=True):
        kept[start:end] = call.kept[start : min(start + 1, end)]
    call.run(kept=kept)


@mutant("commit_states_")
def checkpoint_jumped_over(call):
    """A checkpoint is saved only if the step ends on it."""
    if call.checkpoints is None:
        return call.run()
    return call.run(checkpoints=call.checkpoints.where((call.computed % call.interval == 0)[:, None], -1))
