"""Calls that take the Triton kernels' rarer paths, which small random examples seldom reach."""

import itertools

import pytest
import torch

from tests.ops.calls import as_tensors, call
from torch_specops import testing
from torch_specops.bench import SyntheticData


@pytest.fixture
def equals_reference(device):
    def check(op, **args):
        testing.replay(op, getattr(torch.ops.specops, op), "equals_reference", as_tensors(args, "cpu"), device=device)

    return check


@pytest.mark.parametrize(
    ("dtype", "vocab"), [(torch.bfloat16, 8200), (torch.float16, 4999), (torch.float32, 5000)], ids=str
)
def test_cuts_with_few_candidates_and_with_too_many_to_copy(equals_reference, dtype, vocab):
    peaked, flat = SyntheticData(vocab).logits(1)[0], torch.randn(vocab) / 4
    equals_reference(
        "apply_top_k_top_p_",
        logits=torch.stack([peaked, flat, flat, flat]).to(dtype),
        cu_rows=[0, 2, 3, 4],
        temperature=[0.9, 1.0, 1.3],
        top_k=[0, 7, 4500],
        top_p=[0.95, 0.8, 0.9],
    )


def test_min_p_under_a_large_logit_and_a_tiny_temperature(equals_reference):
    logits = torch.tensor([[1000.0, 1000.0 - 2**-14]])
    equals_reference("apply_top_k_top_p_", logits=logits, cu_rows=[0, 1], temperature=[1e-5], min_p=[0.02])


def test_summaries_of_more_blocks_than_one_scan(equals_reference):
    logits = torch.randn(1, 131_072 + 264)
    logits[0, [5, -3, -200]] = torch.tensor([17.0, 19.0, 19.0])
    rows = {"logits": logits.bfloat16(), "cu_rows": [0, 1]}
    equals_reference("token_logprobs", **rows, token_ids=[[5]], top_n=4)
    equals_reference("verify_drafts", **rows, drafts=[[0]], temperature=[1.0], seeds=[1], seq_lens=[0])
    equals_reference("apply_top_k_top_p_", **rows, temperature=[1.0], top_k=[20], top_p=[0.9])


@pytest.mark.parametrize("name", ["draft_probs", "draft_logits"])
def test_residual_shared_by_several_programs(equals_reference, name):
    logits, drafted = torch.randn(6, 9000), torch.randn(3, 1, 9000)
    drafted[:, :, 7] = 9.0
    equals_reference(
        "verify_drafts",
        logits=logits,
        cu_rows=[0, 2, 4, 6],
        drafts=[[7]] * 3,
        temperature=[1.0, 0.7, 1.5],
        seeds=[1, 2, 3],
        seq_lens=[4, 5, 6],
        **{name: drafted.softmax(2) if name == "draft_probs" else drafted},
    )


def test_empty_residual_draws_from_the_target(equals_reference):
    """q is a little above p everywhere, and a draft past the vocabulary is rejected."""
    logits = torch.randn(2, 4200)
    rows = {"logits": logits, "cu_rows": [0, 2], "draft_probs": 1.05 * logits[None, :1].softmax(2)}
    equals_reference("verify_drafts", **rows, drafts=[[4200]], temperature=[1.0], seeds=[1], seq_lens=[0])


@pytest.mark.parametrize("latest", [False, True])
def test_matches_across_tiles_of_the_history(equals_reference, latest):
    tokens = torch.arange(100, 3300)
    for end in (1024, 2051, 3200):
        tokens[end - 6 : end] = torch.arange(6)
    equals_reference("ngram_propose", tokens=tokens[None], lengths=[3200], min_n=2, max_n=9, k=3, latest=latest)


def test_penalties_of_a_history_that_many_programs_share(equals_reference):
    equals_reference(
        "apply_penalties_",
        logits=torch.randn(3, 300),
        cu_rows=[0, 3],
        tokens=SyntheticData(vocab=300, history_length=2100).history(1),
        lengths=[2099],
        prompt_lengths=[1030],
        drafts=[[299, 0]],
        repetition=[1.3],
        frequency=[0.1],
        presence=[0.4],
    )


# (V, each token's uses). Tokens 1 to 3 share a word of marks, and 3 and 7 have their words' top bytes.
USES = {
    "the most that a mark holds": (300, {2: 3, 3: 253}),
    "one more": (300, {2: 3, 3: 254}),
    "marks that spill twice": (1100, {1: 520, 2: 3, 7: 520}),
    "no page left, so each read counts": (8, {1: 256, 2: 3}),
}


@pytest.mark.parametrize(("vocab", "counts"), USES.values(), ids=USES)
def test_the_step_counts_every_use_of_a_frequent_token(device, vocab, counts):
    output = torch.tensor(list(counts)).repeat_interleave(torch.tensor(list(counts.values())))
    text = [0, *output[torch.randperm(len(output))].tolist()]
    # For each token, a row in which it just beats token 0, and one in which it just loses.
    batch = 2 * len(counts)
    logits = torch.full((batch, vocab), -9.0).index_fill(1, torch.tensor(0), 0.0)
    for row, (token, margin) in enumerate(itertools.product(counts, (0.5, -0.5))):
        logits[row, token] = counts[token] + margin
    each = {"tokens": [*text, 0], "lengths": len(text), "prompt_lengths": 1, "drafts": [], "frequency": 1.0}
    each |= {"temperature": 0.0, "seeds": 0, "min_tokens": 0, "max_tokens": 9999, "stop_ids": [-1]}
    step = {name: [value] * batch for name, value in each.items()}
    new_tokens, *_ = call("decode_step_", device, logits=logits, cu_rows=list(range(batch + 1)), **step)
    assert new_tokens == [[winner] for token in counts for winner in (token, 0)]


def test_min_tokens_finds_the_one_open_token_far_from_the_stop_ids(equals_reference):
    logits = torch.full((2, 5000), -torch.inf)
    logits[:, [1, 2, 2100]], logits[0, 4999] = 0.0, 0.0
    stops = {"num_generated": [0], "min_tokens": [9], "stop_ids": [[2100, 2, 1]]}
    equals_reference("apply_min_tokens_", logits=logits, cu_rows=[0, 2], **stops)


def test_allowed_tokens_in_several_ranges_of_words(equals_reference):
    ids = [[0, 16_383, 16_384, 32_999, 33_000, 0]]
    equals_reference("apply_allowed_tokens_", logits=torch.zeros(1, 33_000), cu_rows=[0, 1], token_ids=ids)


def test_fields_that_are_wide_permuted_or_more_than_one_launch_holds(equals_reference):
    odd = [torch.randn(3, 4, 5, 6).permute(0, 3, 1, 2)[:, ::2, 1:], torch.randn(3, 2100), torch.randn(3, 2).cdouble()]
    many = [torch.arange(3) + index for index in range(70)]
    for fields in (odd, many):
        equals_reference("spec_info_filter", fields=fields, have_ids=[5, 6, 7], keep_ids=[7, 9])
