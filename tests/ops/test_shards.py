"""The sharded step over simulated ranks, on whichever backend is selected."""

import math
import random

import pytest
import torch

from tests.ops.calls import NAN, as_tensors
from tests.ops.catalogue import VALID
from tests.ops.ranks import as_the_op, on_ranks, split_at
from torch_specops import reference, testing
from torch_specops.bench import BUILDERS, SyntheticData

DISTRIBUTIONS = ["draft_probs", "draft_logits"]


def random_borders(ranks):
    """Uneven, in any order, often inside a block, and with empty shards where the vocabulary is small."""

    def borders_for(vocab):
        draw = random.Random(vocab)
        inner = [draw.randint(0, vocab) // unit * unit for unit in draw.choices((1, 1, 8, 256), k=ranks - 1)]
        return draw.sample(split_at(0, *sorted(inner), vocab), ranks)

    return borders_for


@pytest.mark.parametrize("ranks", [pytest.param(1, marks=pytest.mark.long), 2, 3, 8])
def test_every_rank_gets_the_references_results(ranks, profile):
    options = profile | {"seed": profile["seed"] + ranks, "examples": max(profile["examples"] // ranks, 1)}
    function = as_the_op(random_borders(ranks))
    testing.check("decode_step_", function, properties=["equals_reference"], without=DISTRIBUTIONS, **options)


def test_16_bit_shards_give_the_tokens_of_their_fp32_copy(profile):
    options = profile | {"examples": max(profile["examples"] // 2, 1), "without": DISTRIBUTIONS}
    testing.check("decode_step_", as_the_op(random_borders(2)), properties=["equals_fp32_copy"], **options)


def plain_requests(logits, device, **more):
    """One request for each row, without drafts."""
    each = {"tokens": [0, 0], "lengths": 1, "prompt_lengths": 1, "temperature": 0.0, "drafts": []}
    each |= {"min_tokens": 0, "max_tokens": 9, "stop_ids": [-1]} | more
    step = {name: [value] * len(logits) for name, value in each.items()}
    step = as_tensors(step | {"cu_rows": list(range(len(logits) + 1)), "seeds": list(range(len(logits)))}, device)
    return torch.as_tensor(logits, device=device), step


def assert_as_unsharded(logits, step, borders, vocab_size=None, max_top_k=None):
    results, steps = on_ranks(logits, step | {"max_top_k": max_top_k}, borders, vocab_size)
    alone = {name: value.cpu().clone() if torch.is_tensor(value) else value for name, value in step.items()}
    expected = reference.decode_step_(logits[:, :vocab_size].cpu(), **alone)
    for result, own in zip(results, steps, strict=True):
        if isinstance(result, Exception):
            raise result
        torch.testing.assert_close(tuple(result), expected, equal_nan=True, check_device=False)
        torch.testing.assert_close({name: own[name] for name in alone}, alone, check_device=False)
    return results[0]


def test_padding_never_wins(device):
    logits, step = plain_requests([[-3.0, -1.0, -2.0, -1.0, -4.0, 0.0, NAN]], device)
    result = assert_as_unsharded(logits, step | {"top_n": 2}, split_at(0, 3, 6, 7), vocab_size=5)
    assert (result.new_tokens.item(), result.top_ids.tolist()) == (1, [[[1, 3]]])
    assert result.token_logprobs.item() == pytest.approx(-0.937, abs=1e-3)


def test_a_block_that_three_ranks_share_gets_its_noise_once(device):
    logits, step = plain_requests(torch.zeros(24, 512), device, temperature=1.0)
    tokens = assert_as_unsharded(logits, step, split_at(0, 300, 400, 512)).new_tokens
    assert 0 < (tokens < 256).sum() < len(tokens)


def test_ties_across_shards_all_survive_a_cut(device):
    row = [1.0, 0.0, 1.0, 2.0, 1.0, 0.0]
    logits, step = plain_requests([row] * 16, device, temperature=5.0, top_k=2, top_p=0.6)
    result = assert_as_unsharded(logits.bfloat16(), step, split_at(0, 2, 4, 6))
    assert set(result.new_tokens.flatten().tolist()) == {0, 2, 3, 4}


@pytest.mark.parametrize("cuts", [{}, {"top_p": 0.9}], ids=["uncut", "cut"])
def test_a_banned_shard_and_a_nan_on_one_rank(cuts, device):
    rows = [[-math.inf, -math.inf, 0.0, 1.0], [0.0, 1.0, NAN, 0.0], [-math.inf] * 4]
    logits, step = plain_requests(rows, device, temperature=1.0, **cuts)
    assert assert_as_unsharded(logits.bfloat16(), step | {"top_n": 1}, split_at(0, 2, 4)).status.tolist() == [0, 2, 1]


@pytest.mark.parametrize("cuts", [{}, {"top_k": 1}], ids=["uncut", "cut"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_min_tokens_looks_at_every_shard(dtype, cuts, device):
    """The stop id is alone in its shard. It is banned only if another shard has a token."""
    masked = torch.finfo(dtype).min
    rows = [[9.0, -math.inf, 0.0, -math.inf], [9.0, masked, masked, -math.inf]]
    logits, step = plain_requests(rows, device, temperature=1.0, min_tokens=3, stop_ids=[0], **cuts)
    assert assert_as_unsharded(logits.to(dtype), step, split_at(0, 2, 4)).new_tokens.tolist() == [[2], [0]]


PROCESSED = {"top_n": 4, "processed_logprobs": True}


@pytest.mark.parametrize(("top_k", "bound"), [(3, 3), (3, None), (90, None)])
def test_ties_that_no_list_has_room_for_all_count(top_k, bound, device):
    """Top-p keeps the second logit only if it knows the mass of all the ties below it."""
    logits, step = plain_requests([[1.0] * 160 + [4.0, 3.0, 0.0]], device, temperature=1.0, top_k=top_k, top_p=0.12)
    result = assert_as_unsharded(logits.bfloat16(), step | PROCESSED, split_at(0, 150, 163), max_top_k=bound)
    assert result.top_ids.tolist() == [[[160, 161, -1, -1]]]


@pytest.mark.parametrize("cuts", [{}, {"top_k": 3, "top_p": 0.8}, {"min_p": 0.5}], ids=["uncut", "cut", "min-p"])
@pytest.mark.parametrize("temperature", [0.0, 0.7])
def test_processed_logprobs_are_those_of_the_whole_row(temperature, cuts, device):
    """In the second row the stop id's shard drops out of the draw, but its masked token is still listed."""
    masked = torch.finfo(torch.bfloat16).min
    rows = [
        [1.0, 9.0, 2.0, 1.5, 0.0, 2.0],
        [masked, NAN, 0.0, 0.5, -math.inf, -math.inf],
        [-math.inf, 9.0, *[-math.inf] * 4],
    ]
    controls = {"temperature": 2 * temperature, "min_tokens": 3, "stop_ids": [1, -1], "bias_ids": [4], "bias": [1.75]}
    logits, step = plain_requests(rows, device, **controls, **cuts)
    result = assert_as_unsharded(logits.bfloat16(), step | PROCESSED, split_at(0, 2, 2, 4, 6))
    assert result.top_ids[:, 0, 0].tolist() == [2, 3, 1]


@pytest.mark.parametrize("forced", [0, 2])
def test_a_forced_token_is_scored_once(forced, device):
    """Every rank that touches its block holds it, and so does one without tokens."""
    thinking = {"thinking_budget": 0, "turn_starts": 0, "start_marker": [0], "end_marker": [forced, 1]}
    logits, step = plain_requests([[0.0, 1.0, 2.0, 3.0]], device, temperature=1.0, **thinking)
    result = assert_as_unsharded(logits, step | PROCESSED, split_at(0, 2, 4, 4))
    assert result.top_ids.tolist() == [[[forced, -1, -1, -1]]]


def test_a_cut_tells_apart_what_only_a_small_penalty_does(device):
    logits, step = plain_requests([[20.0, 0.0, 20.0]] * 8, device, temperature=1.0, top_k=1, repetition=1.0002)
    assert assert_as_unsharded(logits.bfloat16(), step, split_at(0, 2, 3)).new_tokens.tolist() == [[2]] * 8


def test_every_control_on_shards_of_several_tiles(device):
    args = (
        BUILDERS["decode_step_, everything"](SyntheticData(9000, 1, 40), 1, "cpu", torch.bfloat16)
        .to(device, torch.bfloat16)
        .args
    )
    assert assert_as_unsharded(args.pop("logits"), args, split_at(0, 4808, 9000)).num_kept.item() > 0


WRONG_LAYOUTS = {
    "gap": [(0, 1), (2, 4)],
    "overlap": [(0, 3), (2, 4)],
    "both": [(0, 2), (1, 3)],
    "twice": [(0, 4), (0, 4)],
    "negative start": [(-1, 1), (2, 4)],
}


@pytest.mark.parametrize("layout", WRONG_LAYOUTS)
def test_a_wrong_layout_fails_on_every_rank_and_writes_nothing(layout, device):
    if device.type != "cpu":
        pytest.skip("a device's assertion would end the process")
    logits, step = plain_requests([[0.0, 1.0, 2.0, 3.0]], device)
    errors, steps = on_ranks(logits, step | {"top_n": 1}, WRONG_LAYOUTS[layout])
    for error, own in zip(errors, steps, strict=True):
        assert isinstance(error, ValueError) and "gap or overlap, but rank 0 has" in str(error)
        assert own["lengths"].tolist() == [1]


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_a_draft_distribution_is_refused(name):
    step = as_tensors(VALID["decode_step_"], "cpu") | {name: torch.ones(2, 2, 4)}
    (error,), _ = on_ranks(step.pop("logits"), step, [(0, 4)])
    assert isinstance(error, ValueError) and "takes no draft_probs or draft_logits" in str(error)
