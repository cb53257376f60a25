import pytest

from tests.mutants.declare import mutant
from tests.ops.calls import MASKS, call

VALID = {"drafts": [[1, 3], [1, 3]], "grammar_drafts": [[1, 3], [1, 3]], **MASKS}
LAUNCHES = {"gpu": 1, "npu": 1}


@pytest.mark.parametrize(
    ("grammar_drafts", "expected"),
    [([-1, -1, -1], 0), ([1, 1, -1], 2), ([1, -1, 1], 1), ([1, 0, 1], 1), ([1, 1, 1], 3)],
)
def test_drafts_past_the_last_real_mask_are_not_acceptable(device, grammar_drafts, expected):
    args = {"drafts": [[1, 1, 1]] * 2, "grammar_drafts": [grammar_drafts] * 2, "bitmask": [[-1]] * 4}
    assert call("grammar_reject_drafts", device, **args, mask_starts=[0, -1]) == [expected, 3]


def test_no_mask_row_is_needed_after_the_grammar_ends(device):
    args = {"drafts": [[4, 2, 9]], "grammar_drafts": [[4, 2, -1]], "bitmask": [[1 << 4], [1 << 2]], "mask_starts": [0]}
    assert call("grammar_reject_drafts", device, **args) == [2]


@mutant("grammar_reject_drafts", "whole_engine")
def drafts_past_last_real_mask(call):
    """Drafts that the grammar never saw count as acceptable."""
    return call.run(grammar_drafts=call.drafts)
