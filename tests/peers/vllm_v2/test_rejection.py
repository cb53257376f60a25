"""Our `rejection_sample` against vLLM's Triton one: on its own, and inside vLLM's `RejectionSampler`."""

import inspect
import math
import os
import subprocess
import sys

import pytest
import torch
from vllm import plugins
from vllm.sampling_params import SamplingParams
from vllm.triton_utils import tl, tldevice
from vllm.v1.worker.gpu.spec_decode import rejection_sampler
from vllm.v1.worker.gpu.spec_decode.draft_logits import DraftLogitsCache
from vllm.v1.worker.gpu.spec_decode.rejection_sampler_utils import rejection_sample as vllm_sample

from tests.peers.draws import seeded, seeds, unpadded
from tests.peers.vllm_config import engine_config
from tests.peers.vllm_v2.builders import CPU, VOCAB, K, favour_the_drafts, reused_runner
from torch_specops.integrations.vllm import rejection_sample


def arguments_of(runner, batch, logits, cache=None):
    states = runner.sampler.sampling_states
    layout = batch.cu_num_logits, batch.positions, batch.idx_mapping, batch.expanded_idx_mapping
    return (
        logits,
        cache,
        batch.input_ids,
        *layout,
        batch.expanded_local_pos,
        states.temperature.gpu,
        states.seeds.gpu,
        K,
    )


@pytest.fixture(autouse=True)
def log1p(monkeypatch):
    """vLLM's residual calls this one libdevice function, and the interpreter has no libdevice."""
    monkeypatch.setattr(tldevice, "log1p", lambda x: tl.log(1 + x))


@pytest.fixture
def load_plugins(monkeypatch):
    def load(names):
        monkeypatch.setattr(rejection_sampler, "rejection_sample", vllm_sample)
        monkeypatch.setattr(plugins, "plugins_loaded", False)
        monkeypatch.delenv("VLLM_PLUGINS", raising=False)
        if names:
            monkeypatch.setenv("VLLM_PLUGINS", names)
        plugins.load_general_plugins()
        return rejection_sampler.rejection_sample

    return load


def test_the_signature_is_vllms():
    ours, theirs = (inspect.signature(each).parameters.values() for each in (rejection_sample, vllm_sample))
    assert [(each.name, each.default) for each in ours] == [(each.name, each.default) for each in theirs]


def test_it_is_installed_only_when_named(load_plugins):
    assert load_plugins(None) is vllm_sample
    assert load_plugins("specops") is vllm_sample
    assert load_plugins("specops,specops_sampler") is rejection_sample


@seeds
@pytest.mark.parametrize("draft_vocab", [None, VOCAB, VOCAB - 30, VOCAB + 28])
def test_greedy_requests_match_beside_sampling_ones(seed, draft_vocab):
    temperatures = iter([0, 0, 0.8] * 5)
    runner, batch, logits = reused_runner(seeded(seed), lambda rng: SamplingParams(temperature=next(temperatures)))
    # Whole numbers make ties.
    logits = logits.round().to(torch.bfloat16 if seed % 2 else torch.float32)
    favour_the_drafts(logits, batch)
    batch.input_ids[torch.rand(len(logits)) < 0.1] = -1
    cache = None
    if draft_vocab:
        cache = DraftLogitsCache(8, K, draft_vocab, dtype=torch.float32, fill=0.0, device=CPU)
        cache.values.normal_()
    arguments = arguments_of(runner, batch, logits, cache)
    ours, theirs = rejection_sample(*arguments), vllm_sample(*arguments)
    assert [(each.dtype, each.shape) for each in ours] == [(each.dtype, each.shape) for each in theirs]
    greedy = runner.sampler.sampling_states.temperature.gpu[batch.idx_mapping] == 0
    assert unpadded(*(each[greedy] for each in ours)) == unpadded(*(each[greedy] for each in theirs))
    assert greedy.sum() == 4


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_first_row_of_banned_tokens_gives_token_zero_as_in_vllm(temperature):
    runner, batch, logits = reused_runner(seeded(0), lambda rng: SamplingParams(temperature=temperature))
    batch.input_ids.clamp_(min=1)
    arguments = arguments_of(runner, batch, logits.fill_(-torch.inf))
    assert unpadded(*rejection_sample(*arguments)) == unpadded(*vllm_sample(*arguments)) == [[0]] * 6


@seeds
def test_vllms_sampler_gives_the_same_greedy_output_and_logprobs_with_ours_inside(seed, load_plugins):
    runner, batch, logits = reused_runner(
        seeded(seed), lambda rng: SamplingParams(temperature=0, logprobs=2, frequency_penalty=rng.choice([0, 2]))
    )
    favour_the_drafts(logits, batch)
    config = engine_config(speculative_config={"method": "ngram", "num_speculative_tokens": K})
    sampler = rejection_sampler.RejectionSampler(runner.sampler, config.speculative_config, CPU)
    theirs = sampler(logits, batch)
    assert load_plugins("specops_sampler") is rejection_sample
    ours = sampler(logits, batch)
    assert unpadded(ours.sampled_token_ids, ours.num_sampled) == unpadded(theirs.sampled_token_ids, theirs.num_sampled)
    assert torch.equal(ours.num_rejected, theirs.num_rejected)
    assert torch.equal(ours.logprobs_tensors.logprobs, theirs.logprobs_tensors.logprobs)


@pytest.mark.parametrize(("sample", "count"), [(rejection_sample, 20_000), (vllm_sample, 200)], ids=["ours", "vllm"])
def test_both_read_target_logits_as_scaled_and_draft_logits_as_not(sample, count):
    """Either slip moves the first token's distribution or the acceptance rate by over five standard errors."""
    seeded(0)
    p, q, temperature = torch.tensor([0.7, 0.3]), torch.tensor([0.1, 0.9]), 0.1
    slots, rows = torch.randperm(count), torch.arange(2 * count)
    cache = DraftLogitsCache(count, 1, 2, dtype=torch.float32, fill=0.0, device=CPU)
    cache.values[:] = q.log() * temperature
    sampled, num_sampled = sample(
        p.log().repeat(2 * count, 1),
        cache,
        torch.multinomial(q, 2 * count, replacement=True).int(),
        torch.arange(0, 2 * count + 1, 2, dtype=torch.int32),
        rows % 2 + 9,
        slots,
        slots.repeat_interleave(2),
        (rows % 2).int(),
        torch.full((count,), temperature),
        torch.randint(2**62, (count,)),
        1,
    )
    for observed, expected in ((sampled[:, 0] == 0, p[0]), (num_sampled == 2, torch.minimum(p, q).sum())):
        assert abs(observed.float().mean() - expected) < 3.5 * math.sqrt(expected * (1 - expected) / count)


def test_it_can_be_installed_before_vllm_has_imported_its_runner():
    code = (
        "from vllm.plugins import load_general_plugins; load_general_plugins();"
        "from vllm.v1.worker.gpu.spec_decode.rejection_sampler import rejection_sample as used; print(used.__module__)"
    )
    environment = os.environ | {"VLLM_PLUGINS": "specops,specops_sampler"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True, timeout=300)
    assert printed.splitlines()[-1] == rejection_sample.__module__
