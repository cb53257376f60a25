import pytest
import torch

from torch_specops.decoding import DraftPolicy


def sent(policy, history):
    proposal = policy.propose(torch.tensor([history]), torch.tensor([len(history)]))
    (count,) = policy.choose(proposal.num_drafts.tolist(), [100])
    return proposal.drafts[0, :count].tolist()


def test_the_default_sends_four_drafts_for_each_matched_token_from_the_latest_match():
    match = [1, 2, 3, 4]
    assert sent(DraftPolicy(), [*match, *range(10, 30), *match, *range(30, 50), *match]) == list(range(30, 46))


def test_the_default_continues_a_period_up_to_64_drafts():
    assert sent(DraftPolicy(), [1, 2] * 20) == [1, 2] * 32


def test_a_weak_match_is_withheld_unless_min_n_allows_it():
    history = [1, 2, 3, *range(10, 30), 1, 2, 3]
    assert sent(DraftPolicy(), history) == []
    assert sent(DraftPolicy(min_n=1), history) == list(range(10, 22))


def test_k_limits_the_drafts():
    assert sent(DraftPolicy(k=1), [1, 2, 3, 4, 5, 1, 2, 3, 4]) == [5]
    assert sent(DraftPolicy(k=0), [1] * 9) == []


@pytest.mark.parametrize(
    ("proposed", "expected"),
    [([16, 0], [16, 0]), ([16, 0, 0], [3, 0, 0]), ([16] + [0] * 7, [1] + [0] * 7), ([16, 4, 4, 4], [14, 4, 4, 4])],
)
def test_one_long_draft_does_not_fill_a_batch_with_padding(proposed, expected):
    room = [100] * len(proposed)
    assert DraftPolicy().choose(proposed, room) == expected
    assert DraftPolicy(max_padding=1.0).choose(proposed, room) == proposed


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"k": -1}, "number of drafts"),
        ({"min_n": 4, "max_n": 3}, "max_n"),
        ({"drafts_per_match": 0.01}, "no draft could be sent"),
    ],
)
def test_a_bad_policy_is_named(fields, message):
    with pytest.raises(ValueError, match=message):
        DraftPolicy(**fields)
