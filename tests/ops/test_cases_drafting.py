"""Faults that engines shipped in drafting, grammars and batch state, as small fixed inputs."""

import pytest
import torch

from tests.ops.calls import banned, call, zeros


def propose(device, histories, n, k, **options):
    width = max(map(len, histories))
    tokens = [history + [9] * (width - len(history)) for history in histories]
    args = {"tokens": tokens, "lengths": [len(history) for history in histories], "min_n": n, "max_n": n, "k": k}
    drafts, counts = call("ngram_propose", device, **{**args, **options})
    assert all(row[count:] == [-1] * (k - count) for row, count in zip(drafts, counts, strict=True))
    return [row[:count] for row, count in zip(drafts, counts, strict=True)]


@pytest.mark.parametrize("int_dtype", [torch.int32, torch.int64])
def test_appending_leaves_no_stale_length(device, int_dtype):
    args = {"tokens": [[1, 2, 3, 4, 1, 0, 0]], "lengths": [5], "new_tokens": [[2]], "num_new": [1]}
    tokens, lengths = call("append_tokens_", device, int_dtype, **args)
    assert (tokens, lengths) == ([[1, 2, 3, 4, 1, 2, 0]], [6])
    assert propose(device, tokens, 2, 2, lengths=lengths) == [[3, 4]]


def test_padding_request_overwrites_no_live_slot(device):
    args = {"new_tokens": [[5], [6], [7], [8]], "num_new": [1] * 4, "slots": [0, 1, 2, -1]}
    assert call("append_tokens_", device, tokens=[[0, 0]] * 3, lengths=[0] * 3, **args) == [
        [[5, 0], [6, 0], [7, 0]],
        [1, 1, 1],
    ]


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


@pytest.mark.parametrize(
    ("cu_rows", "num_acceptable", "expected"),
    [([0, 4, 8], [0, 3], [1, 2, 3]), ([0, 4, 8], [2, 3], [3]), ([0, 3, 7], [1, 0], [2, 4, 5, 6])],
)
def test_invalid_rows_follow_the_devices_offsets(device, cu_rows, num_acceptable, expected):
    invalid = call("grammar_invalid_drafts", device, cu_rows=cu_rows, num_acceptable=num_acceptable, num_rows=8)
    assert [row for row, flag in enumerate(invalid) if flag] == expected


@pytest.mark.parametrize(
    ("cu_rows", "mask_starts", "mask_rows"), [([0, 4, 5], [0, 4], [0, 1, 2, 3, 4]), ([0, 2, 4], [0, 4], [0, 1, 4, 5])]
)
def test_masks_have_their_own_offsets(device, cu_rows, mask_starts, mask_rows):
    args = {"cu_rows": cu_rows, "bitmask": [[~(1 << row)] for row in range(8)], "mask_starts": mask_starts}
    logits = call("apply_grammar_bitmask_", device, logits=zeros(cu_rows[-1], 8), **args)
    assert banned(logits) == [[row] for row in mask_rows]


def test_strided_mask_is_read_by_its_strides(device):
    bitmask = torch.tensor([[-1], [0], [1], [0]], dtype=torch.int32, device=device)[::2]
    logits = call(
        "apply_grammar_bitmask_", device, logits=zeros(2, 3), cu_rows=[0, 2], bitmask=bitmask, mask_starts=[0]
    )
    assert banned(logits) == [[], [1, 2]]


def test_tokens_past_the_last_mask_word_are_banned(device):
    logits = call(
        "apply_grammar_bitmask_", device, logits=zeros(1, 34), cu_rows=[0, 1], bitmask=[[-1]], mask_starts=[0]
    )
    assert banned(logits) == [[32, 33]]


def test_grammar_that_starts_after_a_draft_overrules_the_next(device):
    masks = {"bitmask": [[-1], [1 << 4], [-1]], "mask_starts": [0]}
    logits = zeros(3, 9)
    logits[0][8] = logits[1][5] = 1.0
    logits = call("apply_grammar_bitmask_", device, logits=logits, cu_rows=[0, 3], **masks)
    limit = call("grammar_reject_drafts", device, drafts=[[8, 5]], grammar_drafts=[[8, 5]], **masks)
    args = {"drafts": [[8, 5]], "temperature": [0.0], "seeds": [0], "seq_lens": [1], "num_acceptable": limit}
    assert call("verify_drafts", device, logits=logits, cu_rows=[0, 3], **args)[0] == [[8, 4, -1]]


@pytest.mark.parametrize(("state", "have_ids"), [([10, 20], [7, 8]), ([20], [8])])
def test_filter_needs_no_already_filtered_flag(device, state, have_ids):
    assert call("spec_info_filter", device, fields=[state], have_ids=have_ids, keep_ids=[8]) == [[[20]], [8]]


@pytest.mark.parametrize(("keep_ids", "expected"), [([1, 2], [[20, 30], [2, 3]]), ([0, 2], [[10, 30], [1, 3]])])
def test_filter_gathers_every_field(device, keep_ids, expected):
    fields = [[10, 20, 30], [1, 2, 3]]
    assert call("spec_info_filter", device, fields=fields, have_ids=None, keep_ids=keep_ids) == [expected, keep_ids]
