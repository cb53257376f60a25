import pytest
import torch

from torch_specops import reference
from torch_specops.decoding import DraftPolicy, drafts, generate
from torch_specops.decoding.draft_budget import Offer, TrackRecord, best_width
from torch_specops.decoding.drafts import find_drafts

FREE = DraftPolicy(draft_cost=0, token_cost=0)
NOTHING = Offer([], 0)


def found(policy, history):
    (offer,) = find_drafts(policy, torch.tensor([history]), torch.tensor([len(history)]))
    return offer


def match_of(length):
    return Offer([7] * min(4 * length, 64), length)


def width(offers, policy=None):
    return best_width(policy or DraftPolicy(), [TrackRecord().chances(offer) for offer in offers])


def test_the_default_offers_four_drafts_for_each_matched_token_from_the_latest_match():
    match = [1, 2, 3, 4]
    history = [*match, *range(10, 30), *match, *range(30, 50), *match]
    assert found(DraftPolicy(), history) == (list(range(30, 46)), 4)


def test_the_default_continues_a_period_up_to_64_drafts():
    assert found(DraftPolicy(), [1, 2] * 20) == ([1, 2] * 32, 32)


def test_k_limits_the_drafts_but_not_the_reported_match():
    assert found(DraftPolicy(k=1), [1, 2, 3, 4, 5, 1, 2, 3, 4]) == ([5], 4)
    assert found(DraftPolicy(k=0), [1] * 9).drafts == []


@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize("rate", [None, 0.5, 1, 2.5, 4.0, 200.0])
@pytest.mark.parametrize("k", [0, 3, 64])
def test_every_policy_offers_the_references_drafts_and_match(periodic, rate, k):
    tokens, lengths = torch.randint(3, (40, 40)), torch.arange(1, 41)
    options = {"latest": True, "drafts_per_match": rate, "periodic": periodic}
    expected, counts = reference.ngram_propose(tokens, lengths, 2, 6, k, **options)
    _, matches = reference.ngram_propose(tokens, lengths, 2, 6, 6, drafts_per_match=1.0, periodic=True)
    offers = [
        (own[:count].tolist(), match) for own, count, match in zip(expected, counts, matches.tolist(), strict=True)
    ]
    assert find_drafts(DraftPolicy(2, 6, k, **options), tokens, lengths) == offers


def test_the_default_searches_each_history_once(monkeypatch):
    searches, search = [], drafts.ngram_propose
    monkeypatch.setattr(
        drafts, "ngram_propose", lambda *args, **options: searches.append(1) or search(*args, **options)
    )
    assert found(DraftPolicy(), [1, 2, 1]) == ([2, 1, 2, 1], 1)
    assert len(searches) == 1


def test_a_weak_match_is_withheld_and_a_strong_one_is_sent_whole():
    assert width([NOTHING]) == width([match_of(1)]) == 0
    assert 0 < width([match_of(4)]) < 16
    assert width([match_of(32)]) == 64


def test_drafts_that_cost_nothing_are_all_sent_however_unlikely():
    assert width([match_of(1), NOTHING, match_of(3)], FREE) == 12
    assert best_width(FREE, [TrackRecord(misses=1e12).chances(Offer([7] * 64, 1))]) == 64


def test_one_request_does_not_widen_the_pass_of_a_batch_that_has_no_drafts():
    assert width([match_of(32), *[NOTHING] * 15]) == 0
    assert width([match_of(32)] * 16) > 8


def test_drafts_that_keep_failing_are_withheld_until_they_would_have_been_right():
    offer, record = match_of(4), TrackRecord()
    for _ in range(40):
        record.add(offer, next_token=8)
    assert best_width(DraftPolicy(), [record.chances(offer)]) == 0
    for _ in range(20):
        record.add(offer, next_token=7)
    assert best_width(DraftPolicy(), [record.chances(offer)]) > 0


def test_generate_learns_to_withhold_the_drafts_of_random_text(tiny, monkeypatch):
    # Among eight equally likely tokens, matches are frequent and say nothing.
    settings = {
        "allowed_ids": list(range(8)),
        "temperature": 1e3,
        "seed": 0,
        "max_tokens": 150,
        "drafts": DraftPolicy(),
    }
    prompt = torch.randint(8, (400,), generator=torch.Generator().manual_seed(0)).tolist()
    (learning,) = generate(*tiny, [prompt], **settings)
    monkeypatch.setattr(TrackRecord, "add", lambda *_, **__: None)
    (forgetful,) = generate(*tiny, [prompt], **settings)
    assert learning.token_ids == forgetful.token_ids
    assert learning.num_drafted < forgetful.num_drafted / 2


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"k": -1}, "number of drafts"),
        ({"min_n": 4, "max_n": 3}, "max_n"),
        ({"drafts_per_match": 0.01}, "no draft could be sent"),
        ({"draft_cost": -1}, "draft_cost"),
        ({"token_cost": float("nan")}, "token_cost"),
    ],
)
def test_a_bad_policy_is_named(fields, message):
    with pytest.raises(ValueError, match=message):
        DraftPolicy(**fields)
