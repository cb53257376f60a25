"""Faults that engines shipped in verification, as small fixed inputs."""

import collections
import math

import pytest
import torch

from tests.ops.calls import INF, NAN, call, one_hot


def verify(device, logits, drafts, temperature=1.0, seeds=(0,), q=None, int_dtype=torch.int32, **options):
    """One request for each seed, all with the same rows. Returns each one's tokens, and the statuses."""
    batch = len(seeds)
    args = {
        "logits": logits * batch,
        "cu_rows": [len(logits) * request for request in range(batch + 1)],
        "drafts": drafts if isinstance(drafts[0], list) else [drafts] * batch,
        "temperature": [temperature] * batch,
        "seeds": list(seeds),
        "seq_lens": [3] * batch,
        **({} if q is None else {"draft_probs": [q] * batch}),
    }
    tokens, counts, status = call("verify_drafts", device, int_dtype, **{**args, **options})
    assert all(set(row[count:]) <= {-1} for row, count in zip(tokens, counts, strict=True))
    return [row[:count] for row, count in zip(tokens, counts, strict=True)], status


def logs(*rows):
    return [[math.log(p) if p else -INF for p in row] for row in rows]


@pytest.fixture
def seeds(emulated, examples):
    """Many where a draw is cheap; an emulated backend gets as many as its --examples allow."""
    return range(8 * examples if emulated else 20_000)


def assert_follows(tokens, probabilities):
    """Every count is within 4.5 standard deviations, and an impossible token never comes."""
    counts = collections.Counter(row[0] for row in tokens)
    assert set(counts) <= set(range(len(probabilities)))
    for token, p in enumerate(probabilities):
        assert abs(counts[token] - len(tokens) * p) <= 4.5 * math.sqrt(len(tokens) * p * (1 - p))


@pytest.mark.parametrize("q", [None, [[0.5, 0.5]]])
def test_padding_draft_is_never_accepted(device, seeds, q):
    tokens, _ = verify(device, logs([0.5, 0.5], [0.5, 0.5]), [-1], seeds=seeds, q=q)
    assert {len(row) for row in tokens} == {1}
    assert_follows(tokens, [0.5, 0.5])


@pytest.mark.parametrize("q", [None, [[0.0, 1.0], [0.0, 0.0], [0.0, 0.0]]])
def test_walk_ends_at_the_first_padding_draft(device, q):
    assert verify(device, one_hot([1] * 4, 2), [1, -1, 0], q=q)[0] == [[1, 1]]


def test_draft_slot_without_a_row_is_not_verified(device):
    assert verify(device, one_hot([0], 2), [0], temperature=0.0)[0] == [[0]]


def test_draft_is_not_cut_to_32_bits(device):
    assert verify(device, one_hot([1, 1], 2), [2**32 + 1], int_dtype=torch.int64)[0] == [[1]]


@pytest.mark.parametrize(("p", "q"), [([0, 1], [1.0, 0.0]), ([0, 1, 0], [1.0, 0.0, 0.0]), ([0, 1], None)])
def test_impossible_draft_is_always_rejected(device, seeds, p, q):
    tokens, _ = verify(device, logs(p, p), [0], seeds=seeds, q=q and [q])
    assert {tuple(row) for row in tokens} == {(1,)}


@pytest.mark.parametrize("p", [[0.1, 0.9], [0.5, 0.5], [0.6, 0.4], [0.50005, 0.49995, 0]])
def test_deterministic_draft_is_accepted_as_often_as_the_target_draws_it(device, seeds, p):
    logits = [[value + 5 for value in row] for row in logs(p, p)]
    tokens, _ = verify(device, logits, [0], seeds=seeds)
    assert_follows(tokens, p)
    assert all(len(row) == (2 if row[0] == 0 else 1) for row in tokens)


@pytest.mark.parametrize(
    ("p", "q", "num_acceptable"), [([0.1, 0.6, 0.3], [0.6, 0.3, 0.1], 1), ([0.5, 0.5, 0], [0.5, 0.0, 0.5], 0)]
)
def test_rejection_sampling_follows_the_target(device, seeds, p, q, num_acceptable):
    drafts = torch.multinomial(torch.tensor(q), len(seeds), True, generator=torch.Generator().manual_seed(0))
    limits = [num_acceptable] * len(seeds)
    tokens, _ = verify(device, logs(p, p), drafts[:, None].tolist(), seeds=seeds, q=[q], num_acceptable=limits)
    assert_follows(tokens, p)


def test_a_seed_gives_the_same_tokens_in_any_batch_and_with_any_integer_dtype(device):
    logits = [[0.0] * 300]
    alone = verify(device, logits, [-1], seeds=[7])[0]
    together = verify(device, logits, [-1], seeds=[3, 7], int_dtype=torch.int64)[0]
    assert together[1:] == alone != together[:1]


def test_both_halves_of_the_seed_matter(device):
    tokens, _ = verify(device, [[0.0] * 300], [-1], seeds=[1, 2, 2**32 + 1, -1], int_dtype=torch.int64)
    assert len({row[0] for row in tokens}) == 4


def test_residual_at_the_end_of_a_large_vocabulary(device):
    vocab = 131_072
    assert verify(device, one_hot([vocab - 1, 0], vocab), [0], q=[[1.0] + [0.0] * (vocab - 1)])[0] == [[vocab - 1]]


def test_greedy_takes_the_lowest_of_equal_maxima(device):
    row = [-1.0] * 600
    row[5], row[6], row[599] = -0.0, 0.0, 0.0
    assert verify(device, [row], [-1], temperature=0.0)[0] == [[5]]


@pytest.mark.parametrize("temperature", [0.0, 1.0])
@pytest.mark.parametrize(
    ("row", "status"), [([NAN] * 3, 2), ([0.0, -NAN, 0.0], 2), ([0.0, 0.0, INF], 2), ([-INF] * 3, 1)]
)
def test_unusable_row_is_flagged_only_when_reached(device, temperature, row, status):
    logits = [*one_hot([1], 3), row]
    assert verify(device, logits, [[1], [0]], temperature, seeds=[0, 0]) == ([[1], [1]], [status, 0])


NO_DISTRIBUTIONS = {
    "logits": [-2.0, 7.5, 1.0],
    "logprobs": [-1.2, -1.2, -0.9],
    "weights": [1.0, 1.0, 0.5],
    "not normalised after a cut": [0.5, 0.25, 0.0],
    "negative": [0.6, 0.5, -0.1],
    "above 1": [0.01, 0.01, 1.05],
    "nan": [0.5, 0.5, NAN],
    "inf": [0.5, 0.5, INF],
}


@pytest.mark.parametrize("block", [False, True])
@pytest.mark.parametrize("name", NO_DISTRIBUTIONS)
def test_nothing_is_drawn_from_what_is_no_distribution(name, block, device):
    """The second row rejects any draft, and bans the token whose entry is wrong. Padding and greedy rows read no q."""
    logits, q = one_hot([0, 3, 0], 600), [[1.0] + [0.0] * 599, [0.0] * 597 + NO_DISTRIBUTIONS[name]]
    got = verify(device, logits, [[0, 597], [0, 598], [0, -1]], seeds=[0] * 3, q=q, block=block)
    assert got == ([[0], [0], [0, 3]], [3, 3, 0])
    assert verify(device, logits, [0, 597], 0.0, q=q, block=block) == ([[0, 3]], [0])


@pytest.mark.parametrize("block", [False, True])
@pytest.mark.parametrize("entry", [-2.0, 1.05, NAN, INF])
def test_a_draft_is_not_accepted_on_what_is_no_probability(entry, block, device):
    assert verify(device, one_hot([0, 0], 2), [0], q=[[entry, 0.0]], block=block) == ([[]], [3])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_rounded_probabilities_are_a_distribution(dtype, device):
    q = torch.zeros(1, 1, 9001, dtype=dtype).log_softmax(2).exp()
    assert verify(device, one_hot([1, 1], 9001), [0], draft_probs=q) == ([[1]], [0])


def one_step(device, logits, **more):
    args = {"cu_rows": [0, 1], "drafts": [[]], "tokens": [[0, 1, 0]], "lengths": [2], "prompt_lengths": [1]}
    args |= {"temperature": [0.0], "seeds": [0], "min_tokens": [0], "max_tokens": [9], "stop_ids": [[-1]]}
    return call("decode_step_", device, logits=logits, **args | more)[0][0][0]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("draw", [{}, {"temperature": [1.0], "top_k": [1]}], ids=["greedy", "cut"])
@pytest.mark.parametrize(
    "control", [{"frequency": [0.005]}, {"repetition": [1.0002]}, {"bias_ids": [[2]], "bias": [[0.005]]}], ids=min
)
def test_the_step_keeps_an_edit_that_16_bits_would_round_away(control, draw, dtype, device):
    assert one_step(device, torch.tensor([[0.0, 20.0, 20.0]], dtype=dtype), **control, **draw) == 2


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_step_takes_a_penalised_finfo_min_for_a_mask(dtype, device):
    logits = torch.tensor([[torch.finfo(dtype).min] * 2 + [0.0]], dtype=dtype)
    assert one_step(device, logits, min_tokens=[5], stop_ids=[[2]], presence=[-2.0]) == 2


def test_the_step_scores_nothing_for_a_row_whose_draft_probs_are_flagged(device):
    args = {"cu_rows": [0, 2], "drafts": [[0]], "tokens": [[0] * 3], "lengths": [1], "prompt_lengths": [1]}
    args |= {"temperature": [1.0], "seeds": [0], "min_tokens": [0], "max_tokens": [9], "stop_ids": [[-1]]}
    step = call("decode_step_", device, logits=[[0.0, 0.0]] * 2, **args, draft_probs=[[[-2.0, 7.5]]], top_n=1)
    assert (step[1], step[5], step[8]) == ([0], [3], [[-1, -1]])
