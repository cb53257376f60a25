import pytest
import torch

from tests.mutants.declare import mutant
from tests.ops.calls import HISTORY, call

VALID = {**HISTORY, "min_n": 1, "max_n": 2, "k": 2, "max_drafts": [2, 2]}
LAUNCHES = {"gpu": 2, "npu": 2}
WRONG_IN_64_BITS = [("slots", [2**32, 0])]


def propose(device, histories, n, k, **options):
    width = max(map(len, histories))
    tokens = [history + [9] * (width - len(history)) for history in histories]
    args = {"tokens": tokens, "lengths": [len(history) for history in histories], "min_n": n, "max_n": n, "k": k}
    drafts, counts = call("ngram_propose", device, **{**args, **options})
    assert all(row[count:] == [-1] * (k - count) for row, count in zip(drafts, counts, strict=True))
    return [row[:count] for row, count in zip(drafts, counts, strict=True)]


@pytest.mark.parametrize(("max_len", "expected"), [(9, [3]), (8, []), (7, []), (11, [3, 4, 5])])
def test_drafts_leave_room_for_the_verified_token(device, max_len, expected):
    assert propose(device, [[1, 2, 3, 4, 5, 1, 2]], 2, 3, max_len=max_len) == [expected]


def test_drafts_land_at_the_requests_own_index(device):
    histories = [[1, 2, 3, 1, 2], [4, 4, 4, 4], [7, 8, 9, 7, 8]]
    assert propose(device, histories, 2, 1, max_drafts=[1, 0, 1]) == [[3], [], [9]]


def test_proposing_appends_nothing_to_a_full_history(device):
    tokens = torch.tensor([[1, 2, 3, 1, 2]], dtype=torch.int32, device=device)
    assert propose(device, [[0] * 5], 2, 2, tokens=tokens) == [[3, 1]]
    assert tokens.tolist() == [[1, 2, 3, 1, 2]]


def test_reused_slot_forgets_its_last_request(device):
    assert propose(device, [[1, 2, 3, 1, 2, 3]], 2, 1) == [[1]]
    assert propose(device, [[5, 6, 7, 1, 2, 3]], 2, 1, lengths=[5]) == [[]]


def test_longest_match_wins_then_earliest_or_latest(device):
    history = [2, 5, 1, 2, 6, 1, 2, 7, 1, 2]
    assert propose(device, [history], 1, 1, max_n=3) == [[6]]
    assert propose(device, [history], 1, 1, max_n=3, latest=True) == [[7]]


def test_draft_length_follows_the_match_and_can_repeat(device):
    options = {"max_n": 8, "latest": True, "drafts_per_match": 1.5}
    assert propose(device, [[9, 1, 2, 1, 2, 1]], 1, 6, **options) == [[2, 1]]
    assert propose(device, [[9, 1, 2, 1, 2, 1]], 1, 6, periodic=True, **options) == [[2, 1, 2, 1]]


@mutant("ngram_propose")
def first_token_of_tile_missed(call):
    """The first token of each later tile of 256 is not loaded."""
    tokens = call.tokens.clone()
    for edge in range(256, tokens.shape[1], 256):
        tokens[call.lengths > edge + call.max_n, edge] = -1
    return call.run(tokens=tokens)


@mutant("ngram_propose")
def tokens_compared_in_16_bits(call):
    """Only the low 16 bits of each token are kept."""
    return call.run(tokens=call.tokens % 2**16)


@mutant("ngram_propose", "alone_or_in_any_order")
def results_in_active_order(call):
    """Results are stored by position among the active requests."""
    drafts, num_drafts = call.run()
    order = slice(None) if call.max_drafts is None else (call.max_drafts <= 0).int().argsort(stable=True)
    return drafts[order], num_drafts[order]


@mutant("ngram_propose", "whole_engine")
def stale_length(call):
    """The search uses the length from before the last token was appended."""
    return call.run(lengths=(call.lengths - 1).clamp(min=0))


@mutant("ngram_propose", "inputs_unchanged")
def proposer_appends_again(call):
    """The proposer writes the last token to the history a second time."""
    results = call.run()
    for history, length in zip(call.tokens, call.lengths.tolist(), strict=True):
        if 0 < length < len(history):
            history[length] = history[length - 1]
    return results


@mutant("ngram_propose", "padding_ignored")
def reused_slot_leaks(call):
    """The copy runs past the length, into what the slot's last request left."""
    drafts, num_drafts = call.run()
    for request, count in enumerate(num_drafts.tolist()):
        slot = request if call.slots is None else int(call.slots[request])
        if 0 < count < call.k and call.lengths[slot] < call.tokens.shape[1]:
            drafts[request, count] = call.tokens[slot, call.lengths[slot]].int()
    return drafts, num_drafts


@mutant("ngram_propose")
def no_room_for_verified_token(call):
    """Drafts fill the model's length, leaving no room for the token that verification adds."""
    return call.run(max_len=None if call.max_len is None else call.max_len + 1)


@pytest.mark.parametrize("int_dtype", [torch.int32, torch.int64])
def test_appending_leaves_no_stale_length(device, int_dtype):
    args = {"tokens": [[1, 2, 3, 4, 1, 0, 0]], "lengths": [5], "new_tokens": [[2]], "num_new": [1]}
    tokens, lengths = call("append_tokens_", device, int_dtype, **args)
    assert (tokens, lengths) == ([[1, 2, 3, 4, 1, 2, 0]], [6])
    assert propose(device, tokens, 2, 2, lengths=lengths) == [[3, 4]]
