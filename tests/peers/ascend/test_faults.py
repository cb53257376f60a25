"""`testing.check` on those of vllm-ascend's Triton kernels that upstream Triton's interpreter can run."""

import pytest
from vllm_ascend.worker.v2.sample import bad_words, min_p, penalties

from tests.peers import adapters

SOUND = {
    "apply_penalties_": (adapters.penalties(penalties),),
    "apply_bad_words_": (adapters.bad_words(bad_words),),
    "apply_top_k_top_p_": (adapters.min_p(min_p), "non_finite"),
}


@pytest.mark.parametrize("op", SOUND)
def test_check_finds_nothing(op):
    assert adapters.check(op, *SOUND[op]) == ["equals_reference"]
