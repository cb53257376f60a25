import pytest
import torch

from tests.mutants.declare import mutant
from tests.ops.calls import BIG, HISTORY, call
from torch_specops import PassInputs

VALID = {**HISTORY, "computed": [2, 0], "drafts": [[1], [3]], "parents": [[-1], [-1]], "max_inputs": [9, 9]}
VALID |= {"block_table": [[0, 1], [3, 2]], "block_size": 2, "num_inputs": 7, "ended": [0, 0], "shift": 1}
LAUNCHES = {"gpu": 2, "npu": 2}
WRONG = [
    *(("computed", value) for value in ([4, 0], [-1, 0], [BIG, -BIG])),
    *(("parents", value) for value in ([[0], [-1]], [[-2], [BIG]])),
    ("max_inputs", [-1, 9]),
    ("lengths", [5, 3]),
    ("block_table", [[0, BIG], [3, 2]]),
]
WRONG_IN_64_BITS = [("computed", [2**32 + 2, 0]), ("block_table", [[0, 2**32 + 1], [3, 2]])]


def prepare(device, tokens, computed, drafts, num_inputs, **args):
    """Unless `args` say otherwise, each history is whole and request b has the cache slots from 16 b."""
    blocks = torch.arange(8 * len(tokens)).view(-1, 8)
    args = {"lengths": [len(tokens[0])] * len(tokens), "block_table": blocks, "block_size": 2, **args}
    given = {"tokens": tokens, "computed": computed, "drafts": drafts, "num_inputs": num_inputs}
    return PassInputs(*call("prepare_inputs", device, **given, **args))


def test_a_tree_has_positions_by_depth_and_cache_slots_by_index(device):
    inputs = prepare(device, [[7, 8, 9]], [2], [[1, 2, -1, 3, 4, -1]], 7, parents=[[-1, -1, 0, 1, 2, 0]])
    assert inputs == (
        *([9, 1, 2, 0, 3, 0, 0], [2, 3, 3, 0, 4, 0, 0], [2, 3, 4, 5, 6, 7, -1], [0, 6], [0, 1, 2, 3, 4, 5, 0], [0, 6]),
        *([0, 0, 0, 0, 0, 0, -1], [0, 1, 2, 3, 4, 5, -1], [-1, 0, 0, -1, 2, -1, -1]),
    )


@pytest.mark.parametrize("gone", [{"slots": [0, 1, 2, -1]}, {"ended": [0, 0, 0, 1]}, {"ended": [0, 0, 0, -2]}], ids=str)
def test_a_request_that_has_gone_feeds_nothing(device, gone):
    inputs = prepare(device, [[5, 6]] * 4, [1] * 4, [[7]] * 4, 8, **gone)
    assert inputs.cache_slots == [1, 2, 17, 18, 33, 34, -1, -1] and inputs.cu_rows == [0, 2, 4, 6, 6]


@pytest.mark.parametrize(("head", "target", "ids"), [(0, 2, [2, 3]), (2, 4, [4, 9]), (3, 5, [9, 8])])
def test_the_shifted_chunk_ends_on_the_next_token(device, head, target, ids):
    inputs = prepare(device, [[1, 2, 3, 4, 9, 8]], [head], [[]], 2, lengths=[target], shift=1)
    assert inputs.input_ids == ids and inputs.positions == [head, head + 1]


def test_the_last_requests_get_fewer_inputs(device):
    inputs = prepare(device, [[5]] * 11, [0] * 11, [[7] * 9] * 11, 104)
    assert inputs.cu_inputs == inputs.cu_rows == [*range(0, 101, 10), 104]


def test_no_draft_lies_past_the_last_block(device):
    inputs = prepare(device, [[5, 6, 7]], [2], [[1, 2, 3]], 4, block_table=[[6, 4, -1, 5]])
    assert inputs.cache_slots == [8, 9, -1, -1] and inputs.cu_rows == [0, 2]


def test_a_block_drafters_masks_follow_the_shifted_inputs(device):
    inputs = prepare(device, [[1, 2, 3]], [0], [[99] * 3], 5, lengths=[2], shift=1)
    assert (inputs.input_ids, inputs.positions) == ([2, 3, 99, 99, 99], [0, 1, 2, 3, 4])
    assert inputs.logit_rows == [1, 2, 3, 4]


def test_a_level_of_a_tree_is_fed_alone(device):
    inputs = prepare(device, [[1, 2]], [2], [[5, 6, 7, 8]], 2, parents=[[-1, -1, 1, 0]], first_draft=2)
    assert (inputs.input_ids, inputs.positions, inputs.cache_slots, inputs.nodes) == ([7, 8], [3, 3], [4, 5], [3, 4])


@mutant("prepare_inputs")
def tree_positions_by_index(call):
    """A tree's drafts get a chain's positions."""
    return call.run(parents=None)


@mutant("prepare_inputs")
def shift_stops_at_the_chunk(call):
    """A shifted chunk ends on a stale id, not on the next token of the history."""
    past = torch.arange(call.tokens.shape[1]) >= call.lengths[:, None]
    return call.run(tokens=call.tokens.masked_fill(past, 0))


@mutant("prepare_inputs")
def draft_past_the_last_block(call):
    """An unallocated block is taken for block 0."""
    return call.run(block_table=call.block_table.clamp(min=0))


@mutant("prepare_inputs")
def ended_request_is_fed(call):
    """A request that has ended still takes room in the pass."""
    return call.run(ended=None if call.ended is None else call.ended * (call.ended < 0))
