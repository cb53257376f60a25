"""Draft models: shared noise, drafts with a distribution, and mistakes that engines have shipped."""

import math

import pytest
import torch

import torch_specops as specops
from tests.ops.calls import as_tensors
from torch_specops import reference, testing


@pytest.fixture
def count(emulated):
    """Requests for a test of frequencies. An emulated device has time for few, and must then agree with the CPU."""
    return 2 if emulated else 20_000


def requests(count, device, temperature=1.0, length=3):
    each = {"temperature": [temperature] * count, "seeds": list(range(count)), "seq_lens": [length] * count}
    return as_tensors(each, device)


def rows(probabilities, count, device):
    return torch.tensor(probabilities, device=device).log().repeat(count, 1)


def offsets(count, rows_each, device):
    return torch.arange(count + 1, device=device) * rows_each


def run(op, *positional, **keywords):
    """A small batch, whose frequencies say nothing, is held to the reference instead."""
    results = getattr(specops, op)(*positional, **keywords)
    if len(keywords["seeds"]) < 100:
        torch.testing.assert_close(tuple(results), getattr(reference, op)(*positional, **keywords))
    return results


def draft(logits, depth, own):
    layout = offsets(len(logits), 1, logits.device), torch.full((len(logits),), depth, device=logits.device)
    return run("sample_drafts", logits, *layout, **own, with_distribution=True).children


def verify(p, drafts, draft_logits, own, **options):
    count, width = drafts.shape
    logits, cu_rows = rows(p, count * (width + 1), drafts.device), offsets(count, width + 1, drafts.device)
    return run("verify_drafts", logits, cu_rows, drafts, **own, draft_logits=draft_logits, **options)


def assert_frequencies(tokens, expected):
    """Within five standard deviations."""
    expected = torch.as_tensor(expected)
    seen = tokens.cpu().bincount(minlength=len(expected)) / len(tokens)
    assert ((seen - expected).abs() <= 5 * (expected * (1 - expected) / len(tokens)).sqrt()).all(), seen


def test_a_drafter_that_is_the_target_is_always_right(device):
    logits, own = torch.randn(3, 600).to(device).repeat(2, 1), requests(2, device, 0.8)
    cu_rows, depths = offsets(2, 3, device), torch.arange(3, device=device).repeat(2)
    chains = specops.sample_drafts(logits, cu_rows, depths, **own, num_children=2).children[:, 0].view(2, 3)
    assert torch.equal(specops.verify_drafts(logits, cu_rows, chains[:, :2], **own).new_tokens, chains)


@pytest.mark.parametrize("temperature", [0.0, 0.01, 1.0])
def test_children_come_from_many_blocks_and_tiles(temperature, device):
    logits = torch.randn(1, 9000).bfloat16()
    args = {"logits": logits, "cu_rows": [0, 1], "depths": [2], **requests(1, "cpu", temperature), "num_children": 6}
    args = as_tensors(args, "cpu")
    testing.replay("sample_drafts", torch.ops.specops.sample_drafts, "equals_reference", args, device=device)


def test_padding_of_a_vocabulary_changes_no_child(device):
    narrow = torch.randn(2, 300).to(device)
    wide, layout = (
        torch.nn.functional.pad(narrow, (0, 300), value=-math.inf),
        (offsets(2, 1, device), offsets(1, 1, device)),
    )
    first, second = (
        specops.sample_drafts(each, *layout, **requests(2, device), num_children=3) for each in (narrow, wide)
    )
    torch.testing.assert_close(first, second)


def test_a_cut_drafter_is_verified_against_its_cut_distribution(count, device):
    """deepseek-ai/DeepSpec 31: the uncut q gives [.25, .375, .375]."""
    logits, own = rows([0.5, 0.3, 0.2], count, device), requests(count, device)
    top_k = torch.full((count,), 2, device=device)
    specops.apply_top_k_top_p_(logits, offsets(count, 1, device), own["temperature"], top_k=top_k)
    assert logits[0].softmax(0).tolist() == pytest.approx([0.625, 0.375, 0])
    drafts = draft(logits, 0, own)
    assert_frequencies(drafts[:, 0], [0.625, 0.375, 0])
    assert_frequencies(verify([0.2, 0.3, 0.5], drafts, logits[:, None], own).new_tokens[:, 0], [0.2, 0.3, 0.5])


def test_a_narrower_drafter(count, device):
    """vllm-project/vllm 10913."""
    logits, own = rows([0.5, 0.5], count, device), requests(count, device)
    padded = torch.nn.functional.pad(logits, (0, 1), value=-math.inf)
    tokens, num_new, _ = verify([0.25, 0.25, 0.5], draft(logits, 0, own), padded[:, None], own)
    assert torch.equal(tokens[:, 0] == 2, num_new == 1)
    assert_frequencies(tokens[:, 0], [0.25, 0.25, 0.5])


def test_a_wider_drafter(count, device):
    logits, own = rows([0.04, 0.06, 0.9], count, device)[:, :2], requests(count, device)
    drafts = draft(logits, 0, own)
    assert_frequencies(drafts[:, 0], [0.4, 0.6, 0])
    assert_frequencies(verify([0.7, 0.3], drafts, logits[:, None], own).new_tokens[:, 0], [0.7, 0.3])


def test_a_compact_vocabulary_is_mapped_by_its_offsets(count, device):
    """verl-project/verl-SpeCo 67: EAGLE-3's `d2t` holds offsets, not ids. This is the recipe of the manual."""
    compact, own, p = rows([0.2, 0.3, 0.5], count, device), requests(count, device), [0.1, 0.2, 0.1, 0.1, 0.2, 0.3]
    d2t = torch.tensor([0, 2, 3], device=device)
    logits = compact.new_full((count, 6), -math.inf)
    logits[:, d2t + torch.arange(len(d2t), device=device)] = compact
    drafts = draft(logits, 0, own)
    assert_frequencies(drafts[:, 0], [0.2, 0, 0, 0.3, 0, 0.5])
    assert_frequencies(verify(p, drafts, logits[:, None], own).new_tokens[:, 0], p)
    with pytest.raises(ValueError, match=r"draft_logits must have shape .* V = 6"):
        verify(p, drafts, compact[:, None], own)


def test_a_block_recovers_from_the_weighed_residual(count, device):
    """vllm-ascend 7807: the plain residual gives the pairs (0, 1) and (0, 2) the chances .17 and .07."""
    count = count if count < 100 else 100_000
    p, q, own = [0.4, 0.4, 0.2], rows([0.6, 0.3, 0.1], count, device), requests(count, device)
    drafts, stacked = torch.cat([draft(q, depth, own) for depth in range(2)], 1), torch.stack([q, q], 1)
    tokens, num_new, _ = verify(p, drafts, stacked, own, block=True)
    assert_frequencies(num_new - 1, [0.2, 0.1, 0.7])  # 1.5 drafts.
    assert_frequencies(verify(p, drafts, stacked, own).num_new - 1, [0.2, 0.16, 0.64])  # 1.44.

    own["seq_lens"] += 1
    following = verify(p, draft(q, 0, own), q[:, None], own, block=True).new_tokens[:, 0]
    pairs = 3 * tokens[:, 0] + tokens[:, 1].where(num_new > 1, following)
    assert_frequencies(pairs, torch.outer(torch.tensor(p), torch.tensor(p)).flatten())


UNLIKELY, LIKELY = [1e-6, 1 - 1e-6], [1 - 1e-30, 1e-30]


@pytest.mark.parametrize(
    ("last_row", "num_acceptable", "expected"),
    [
        ([0.0, 1.0], 2, ([0, 0, 1], 0)),
        ([0.0, 1.0], 1, ([0, 0, -1], 0)),
        ([0.0, 1.0], 0, ([1, -1, -1], 0)),
        ([math.nan, 1.0], 2, ([0, 0, -1], specops.Status.NOT_FINITE)),
        ([math.nan, 1.0], 1, ([0, 0, -1], 0)),
    ],
)
def test_a_likely_draft_makes_up_for_an_unlikely_one(last_row, num_acceptable, expected, device):
    logits, q = rows([UNLIKELY, LIKELY, last_row], 1, device), [[[1.0, 0.0], [1e-9, 1.0]]]
    args = {"cu_rows": [0, 3], "drafts": [[0, 0]], "num_acceptable": [num_acceptable], "draft_probs": q}
    args = as_tensors(args, device) | requests(1, device)
    tokens, _, status = specops.verify_drafts(logits, **args, block=True)
    assert (tokens[0].tolist(), status.item()) == expected
    assert specops.verify_drafts(logits, **args).new_tokens.tolist() == [[1, -1, -1]]


def test_the_step_scores_the_tokens_that_a_block_settles_on(device):
    logits, q = rows([UNLIKELY, LIKELY, [0.0, 1.0]], 1, device), [[[1.0, 0.0], [1e-9, 1.0]]]
    args = {"cu_rows": [0, 3], "drafts": [[0, 0]], "tokens": [[1] * 4], "lengths": [1], "prompt_lengths": [1]}
    args |= {"temperature": [1.0], "seeds": [0], "min_tokens": [0], "max_tokens": [9], "stop_ids": [[-1]]}
    args = as_tensors(args | {"draft_probs": q}, device)
    step = specops.Decoded(*torch.ops.specops.decode_step_(logits, **args, top_n=1, block=True))
    assert args["tokens"].tolist() == [[1, 0, 0, 1]] and step.ranks.tolist() == [[2, 1, 1]]
    assert step.token_logprobs[0].tolist() == pytest.approx([math.log(1e-6), 0, 0], abs=1e-4)
