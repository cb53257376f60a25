"""Inputs that reach the host kernels' fallbacks and roundings, which small random examples do not."""

import itertools
import math

import pytest
import torch

import torch_specops as specops
from torch_specops import reference

ONE_ROW = torch.tensor([0, 1])


def histories():
    generator = torch.Generator().manual_seed(0)
    yield [0] * 700
    yield [0] * 699 + [1]
    yield ([0] * 31 + [1]) * 20 + [0] * 60
    yield [0] * 60 + ([1] + [0] * 31) * 20 + [0] * 29
    yield ([0] * 50 + [1] + [0] * 20 + [2]) * 9 + [0] * 52
    fibonacci = [[0], [0, 1]]
    while len(fibonacci[-1]) < 700:
        fibonacci.append(fibonacci[-1] + fibonacci[-2])
    yield fibonacci[-1][:700]
    for length, rarity in itertools.product((64, 65, 66, 128, 129, 130, 700), (0.5, 0.05)):
        yield (torch.rand(length, generator=generator) < rarity).int().tolist()


@pytest.mark.parametrize("latest", [False, True])
@pytest.mark.parametrize(("min_n", "max_n"), [(1, 1), (2, 4), (1, 32), (40, 70), (100, 100), (1, 1024)])
def test_ngram_search_on_repetitive_histories(instruction_sets, min_n, max_n, latest):
    tokens, lengths = specops.pack_token_ids(histories()), torch.tensor([len(history) for history in histories()])
    # With this many drafts, their count gives away where the match was.
    expected = reference.ngram_propose(tokens, lengths, min_n, max_n, 700, latest=latest)
    for _ in instruction_sets:
        for layout in (tokens, tokens.long(), tokens.T.contiguous().T):
            actual = specops.ngram_propose(layout, lengths, min_n, max_n, 700, latest=latest)
            torch.testing.assert_close(tuple(actual), expected, rtol=0, atol=0)


@pytest.mark.parametrize("levels", [1, 3, 1000])
def test_cuts_among_more_candidates_than_the_scratch_holds(instruction_sets, levels):
    row = torch.randint(levels, (1, 400_000), generator=torch.Generator().manual_seed(0)) / 1024
    for cut in ({"top_k": torch.tensor([300_000])}, {"top_p": torch.tensor([0.9])}, {"top_p": torch.tensor([0.3])}):
        expected = row.clone()
        reference.apply_top_k_top_p_(expected, ONE_ROW, torch.ones(1), **cut)
        for _ in instruction_sets:
            actual = row.clone()
            specops.apply_top_k_top_p_(actual, ONE_ROW, torch.ones(1), **cut)
            assert torch.equal(actual, expected)


def every_value(dtype):
    return torch.arange(-(2**15), 2**15).short().view(dtype)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("bias", [0.0, 2.0**-25, 0.1, 16.0, -60000.0])
def test_every_16_bit_value_is_read_and_rounded_as_torch_does(dtype, bias):
    logits = every_value(dtype)[None]
    expected = (logits.float() + bias).to(dtype)
    specops.apply_logit_bias_(logits, ONE_ROW, torch.arange(2**16)[None], torch.full((1, 2**16), bias))
    torch.testing.assert_close(logits, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_16_bit_value_is_ordered_and_classified_by_the_vector_scan(instruction_sets, dtype):
    values = every_value(dtype)
    logits = torch.stack([torch.full_like(values, -math.inf), values], 1)
    zeros = torch.zeros(2**16, dtype=torch.int32)
    status = torch.where(values.isfinite(), 0, torch.where(values == -math.inf, 1, 2)).int()
    for _ in instruction_sets:
        result = specops.verify_drafts(logits, torch.arange(2**16 + 1), zeros[:, None], zeros.float(), zeros, zeros)
        assert torch.equal(result.status, status)
        assert torch.equal(result.new_tokens[:, 0] == 1, status == 0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_masks_with_lone_clustered_and_dense_bans(instruction_sets, dtype):
    vocab, generator = 4500, torch.Generator().manual_seed(0)
    shares = torch.tensor([[0.0005], [0.01], [0.04], [0.5], [0.0]])
    banned = torch.rand(len(shares), vocab + 12, generator=generator) < shares
    banned[-1, [0, 31, 2047, 2048, 4095, *range(100, 150)]] = True
    bitmask = ((~banned).view(len(shares), -1, 32).long() << torch.arange(32)).sum(2).int()
    logits = torch.randn(len(shares), vocab, generator=generator).to(dtype)
    for _ in instruction_sets:
        actual = logits.clone()
        specops.apply_grammar_bitmask_(actual, torch.tensor([0, len(shares)]), bitmask, torch.tensor([0]))
        assert torch.equal(actual, logits.masked_fill(banned[:, :vocab], -math.inf))


@pytest.mark.parametrize("spread", [0.0, 1.0, 4.0])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_draw_without_the_exact_threshold_gives_its_token(instruction_sets, spread, dtype):
    """The step mostly bounds the threshold. The separate ops never do."""
    cuts = itertools.product((0, 3, 200), (1.0, 0.95, 0.5, 0.0), (0.0, 0.0005, 0.1), range(12))
    top_k, top_p, min_p, _ = map(torch.tensor, zip(*cuts, strict=True))
    batch, generator = len(top_k), torch.Generator().manual_seed(0)
    logits = (torch.randn(batch, 1100, generator=generator) * spread).to(dtype)
    cu_rows, zeros, filters = torch.arange(batch + 1), torch.zeros(batch).long(), {"top_k": top_k, "top_p": top_p}
    sampling = {"drafts": zeros[:, None][:, :0], "temperature": torch.full((batch,), 0.8), "seeds": cu_rows[1:]}
    stops = {"prompt_lengths": zeros, "min_tokens": zeros, "max_tokens": zeros + 1, "stop_ids": zeros[:, None] - 1}
    for _ in instruction_sets:
        filtered = logits.clone()
        specops.apply_top_k_top_p_(filtered, cu_rows, sampling["temperature"], min_p=min_p, **filters)
        expected = specops.verify_drafts(filtered, cu_rows, seq_lens=zeros, **sampling).new_tokens
        history = {"tokens": zeros[:, None].clone(), "lengths": zeros.clone()}
        torch.ops.specops.decode_step_(logits, cu_rows, min_p=min_p, **history, **sampling, **stops, **filters)
        assert torch.equal(history["tokens"], expected.long())


@pytest.mark.parametrize("slope", [-1.0, -1e-4, 1e-4, 1e-2, 1e30])
def test_the_mass_under_a_running_maximum(instruction_sets, slope):
    logits = (torch.arange(100_000) * slope)[None]
    logits[0, :700] = -math.inf
    expected = logits.double().log_softmax(1).topk(3).values.float()
    for _ in instruction_sets:
        scores = specops.token_logprobs(logits, ONE_ROW, torch.tensor([[700]]), 3)
        torch.testing.assert_close(scores.top_logprobs[0], expected, rtol=1e-6, atol=1e-6)
