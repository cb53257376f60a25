"""Faults that engines shipped in the ops that edit or score logits, as small fixed inputs."""

import itertools
import math

import pytest
import torch

from tests.ops.calls import INF, banned, call, zeros


def masked_rows(device, cu_rows, int_dtype=torch.int32, **args):
    args = {"logits": zeros(cu_rows[-1], 3), "cu_rows": cu_rows, "stop_ids": [[2]] * (len(cu_rows) - 1), **args}
    return [row for row, ids in enumerate(banned(call("apply_min_tokens_", device, int_dtype, **args))) if ids == [2]]


def test_min_tokens_skips_prompt_rows(device):
    assert masked_rows(device, [0, 4, 5], num_generated=[0, 0], min_tokens=[0, 5], num_prompt_rows=[3, 0]) == [4]


@pytest.mark.parametrize("order", list(itertools.permutations(["prefill", "chunk", "decode"])))
def test_min_tokens_with_prefill_and_decode_in_any_order(device, order):
    rows, prompt_rows, min_tokens = zip(
        *({"prefill": (4, 3, 0), "chunk": (2, 2, 5), "decode": (1, 0, 5)}[kind] for kind in order), strict=True
    )
    cu_rows = [0, *itertools.accumulate(rows)]
    args = {"num_generated": [0] * 3, "min_tokens": list(min_tokens), "num_prompt_rows": list(prompt_rows)}
    assert masked_rows(device, cu_rows, **args) == [cu_rows[order.index("decode")]]


@pytest.mark.parametrize("int_dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize(
    ("generated", "drafts", "expected"), [(1, 5, [0, 1]), (1, 3, [0, 1]), (1, 1, [0, 1]), (0, 0, [0]), (3, 2, [])]
)
def test_min_tokens_counts_each_rows_own_position(device, int_dtype, generated, drafts, expected):
    assert masked_rows(device, [0, drafts + 1], int_dtype, num_generated=[generated], min_tokens=[3]) == expected


def test_min_tokens_lets_a_finished_grammar_end(device):
    logits = [[-INF, -INF, 0.0], [-INF, 0.0, 0.0]]
    args = {"cu_rows": [0, 2], "num_generated": [0], "min_tokens": [9], "stop_ids": [[2]]}
    assert banned(call("apply_min_tokens_", device, logits=logits, **args)) == [[0, 1], [0, 2]]


@pytest.mark.parametrize("int_dtype", [torch.int32, torch.int64])
def test_each_request_keeps_its_own_cuts(device, int_dtype):
    args = {
        "logits": [[3.0, 2.0, 1.0]] * 4,
        "cu_rows": [0, 2, 3, 4],
        "temperature": [1.0, 1.0, 0.0],
        "top_k": [1, 2, 1],
    }
    assert banned(call("apply_top_k_top_p_", device, int_dtype, **args)) == [[1, 2], [1, 2], [2], []]


def test_equal_logits_are_cut_together(device):
    args = {"logits": [[1.0, 2.0, 1.0, 0.0]] * 3, "cu_rows": [0, 1, 2, 3], "temperature": [1.0] * 3}
    logits = call("apply_top_k_top_p_", device, **args, top_k=[2, 0, 0], top_p=[1.0, 0.6, 0.0])
    assert banned(logits) == [[3], [3], [0, 2, 3]]


def bad_words(device, cu_rows, drafts, word_tokens, word_offsets):
    history = {"tokens": [[0, 1]] * len(drafts), "lengths": [2] * len(drafts), "prompt_lengths": [1] * len(drafts)}
    args = {"cu_rows": cu_rows, "drafts": drafts, "word_tokens": word_tokens, "word_offsets": word_offsets}
    return banned(call("apply_bad_words_", device, logits=zeros(cu_rows[-1], 8), **history, **args))


def test_bad_words_of_a_later_request_hit_its_own_rows(device):
    assert bad_words(device, [0, 3, 5], [[5, 6], [5, -1]], [[0], [3]], [[0, 0], [0, 1]]) == [[], [], [], [3], [3]]


def test_bad_word_is_banned_right_after_the_draft_that_begins_it(device):
    assert bad_words(device, [0, 3], [[5, 6]], [[5, 7]], [[0, 2]]) == [[], [7], []]


def test_bad_word_does_not_begin_in_the_prompt(device):
    assert bad_words(device, [0, 1], [[5]], [[0, 1, 7, 1, 6]], [[0, 3, 5]]) == [[6]]


def test_penalties_count_every_accepted_token(device):
    args = {"tokens": [[0, 3, 3, 4]], "lengths": [4], "prompt_lengths": [1], "drafts": [[-1]], "frequency": [1.0]}
    assert call("apply_penalties_", device, logits=zeros(1, 5), cu_rows=[0, 1], **args) == [[0, 0, 0, -2, -1]]


def test_penalties_see_the_drafts(device):
    args = {"tokens": [[0]], "lengths": [0], "prompt_lengths": [0], "drafts": [[0]], "frequency": [1.0]}
    assert call("apply_penalties_", device, logits=[[1.0, 0.5]] * 2, cu_rows=[0, 2], **args) == [[1, 0.5], [0, 0.5]]


def test_logprobs_end_where_the_text_stops_and_skip_a_prefill_chunk(device):
    args = {"logits": zeros(5, 8), "cu_rows": [0, 1, 5], "num_prompt_rows": [1, 0], "top_n": 1}
    tokens = {"token_ids": [[5, -1, -1, -1], [5, 6, 7, 0]], "num_tokens": [1, 2]}
    logprobs, ranks, _, _ = call("token_logprobs", device, **args, **tokens)
    assert ranks == [[-1] * 4, [1, 1, -1, -1]]
    assert logprobs == [[0] * 4, pytest.approx([-math.log(8)] * 2 + [0] * 2)]


@pytest.mark.parametrize(
    ("dtype", "masked_in"),
    [(torch.float32, torch.bfloat16), *((each, each) for each in (torch.float32, torch.float16, torch.bfloat16))],
    ids=str,
)
def test_the_stop_id_survives_in_a_row_masked_with_finfo_min(dtype, masked_in, device):
    logits = torch.full((2, 300), torch.finfo(masked_in).min, dtype=masked_in)
    # In the second row one other token lies just above the mask.
    logits[:, 2], logits[1, 299] = 0.0, 0.99 * torch.finfo(masked_in).min
    stops = {"num_generated": [0], "min_tokens": [5], "stop_ids": [[2]]}
    assert banned(call("apply_min_tokens_", device, logits=logits.to(dtype), cu_rows=[0, 2], **stops)) == [[], [2]]
