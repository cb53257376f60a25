"""The step as vLLM's hook builds it, against vLLM's `RejectionSampler` on the same state."""

from types import SimpleNamespace

import pytest
import torch
from vllm.sampling_params import SamplingParams
from vllm.v1.worker.gpu.spec_decode.draft_logits import DraftLogitsCache
from vllm.v1.worker.gpu.spec_decode.rejection_sampler import RejectionSampler

import torch_specops as specops
from tests.integrations.recorder import Recorder
from tests.peers.draws import seeded, seeds, unpadded
from tests.peers.vllm_config import engine_config
from tests.peers.vllm_v2.builders import CPU, VOCAB, K, Request, Runner, favour_the_drafts, reused_runner
from torch_specops.integrations._reports import warn_once
from torch_specops.integrations.vllm import sampler
from torch_specops.integrations.vllm.step import custom_sampler


@pytest.fixture(autouse=True)
def afresh(monkeypatch):
    warn_once.cache_clear()
    # The interpreter cannot run vLLM's top-k and top-p kernel, so vLLM takes its PyTorch version.
    monkeypatch.setattr("vllm.v1.sample.ops.topk_topp_sampler.HAS_TRITON", False)


def samplers(runner, **speculation):
    """Our two samplers or None, and vLLM's."""
    config = engine_config(speculative_config={"method": "ngram", "num_speculative_tokens": K, **speculation})
    ours = custom_sampler(SimpleNamespace(vllm_config=config), runner.sampler)
    return ours, RejectionSampler(runner.sampler, config.speculative_config, CPU)


def every_processor(rng, **others):
    def maybe(**params):
        return params if rng.random() < 0.5 else {}

    params = SamplingParams(
        **maybe(allowed_token_ids=rng.sample(range(12), 10)),
        **maybe(logit_bias={rng.randrange(6): rng.uniform(-30, 30)}),
        **maybe(min_tokens=rng.randint(2, 10), stop_token_ids=[rng.randrange(4)]),
        **maybe(repetition_penalty=1.5, frequency_penalty=2.0, presence_penalty=1.0),
        **others,
    )
    params._bad_words_token_ids = [rng.choices(range(4), k=2) for _ in range(rng.randint(0, 2))]
    return params


def emitted(output):
    return unpadded(output.sampled_token_ids, output.num_sampled)


def scores(output, counts):
    lists = output.logprobs_tensors.tolists()
    return [lists.slice_request(request, count)[:3] for request, count in enumerate(counts)]


def assert_same_until_a_stop_id(runner, batch, ours, theirs):
    """The step ends at a stop id. vLLM's sampler goes on, and its scheduler drops the rest."""
    counts, state = ours.num_sampled.tolist(), runner.bias
    for slot, mine, vllms in zip(batch.idx_mapping, emitted(ours), emitted(theirs), strict=True):
        stop_ids = state.stop_token_ids.gpu[slot, : state.num_stop_token_ids.gpu[slot]]
        assert mine == vllms[: len(mine)] and (mine == vllms or mine[-1] in stop_ids)
    assert torch.equal(ours.num_sampled + ours.num_rejected, theirs.num_sampled + theirs.num_rejected)
    torch.testing.assert_close(scores(ours, counts), scores(theirs, counts), atol=1e-4, rtol=0)


@seeds
def test_greedy_requests_get_vllms_tokens_and_logprobs_from_one_read(seed, caplog):
    runner, batch, logits = reused_runner(seeded(seed), lambda rng: every_processor(rng, temperature=0, logprobs=3))
    favour_the_drafts(logits, batch)
    (_, step), vllms = samplers(runner)
    theirs, lengths = vllms(logits, batch), runner.states.total_len.gpu.clone()
    with Recorder(logits) as recorder:
        ours = step(logits, batch)
    assert_same_until_a_stop_id(runner, batch, ours, theirs)
    assert recorder.readers == ["specops::decode_step_"] and "torch-specops" not in caplog.text
    assert torch.equal(runner.states.total_len.gpu, lengths)


class Passing:
    def apply(self, logits, context):
        return logits


LACKS = {
    "a custom logits processor": lambda sampler: sampler.logits_processors.append(Passing()),
    "thinking_token_budget": lambda sampler: vars(sampler.thinking_budget_state).update(
        enabled=True, use_thinking_budget=sampler.sampling_states.seeds_set, apply=Passing().apply
    ),
    'logprobs_mode="processed_logits"': lambda sampler: setattr(sampler, "logprobs_mode", "processed_logits"),
    "return_sampling_mask": lambda sampler: setattr(sampler, "return_sampling_mask", True),
}


@pytest.mark.parametrize("with_distribution", [False, True])
@pytest.mark.parametrize("lack", LACKS)
def test_a_seed_gives_the_same_tokens_when_vllm_edits_the_logits(lack, with_distribution, caplog):
    def draw_params(rng):
        params = every_processor(rng, temperature=0.7, top_k=30, top_p=0.9, seed=rng.randrange(99), logprobs=1)
        # Only the step ends at a stop id.
        params.min_tokens = 0
        return params

    runner, batch, logits = reused_runner(seeded(1), draw_params)
    favour_the_drafts(logits, batch, 9.0)
    cache = DraftLogitsCache(8, K, VOCAB + 4, dtype=torch.float32, fill=0.0, device=CPU) if with_distribution else None
    (_, step), _ = samplers(runner)
    fused = step(logits, batch, cache)
    LACKS[lack](runner.sampler)
    assert emitted(step(logits, batch, cache)) == emitted(step(logits, batch, cache)) == emitted(fused)
    assert fused.num_sampled.max() > 1
    assert (
        caplog.text.count("torch-specops")
        == caplog.text.count(f"logits processors and logprobs, because of {lack}")
        == 1
    )


@seeds
def test_processed_logprobs_are_vllms_and_come_from_the_step(seed, caplog):
    def draw_params(rng):
        filters = {"top_k": rng.choice((0, 2, 30)), "top_p": rng.choice((1, 0.9)), "min_p": rng.choice((0, 0.05))}
        params = every_processor(rng, temperature=rng.choice((0, 0.7, 1.5)), seed=seed, logprobs=3, **filters)
        params.min_tokens = 0
        return params

    runner, batch, logits = reused_runner(seeded(seed), draw_params)
    favour_the_drafts(logits, batch, 9.0)
    runner.sampler.logprobs_mode = "processed_logprobs"
    (_, step), _ = samplers(runner)
    with Recorder(logits) as recorder:
        ours = step(logits, batch)
    assert recorder.readers == ["specops::decode_step_"] and "torch-specops" not in caplog.text
    # Now vLLM edits the logits and scores the same tokens.
    LACKS["a custom logits processor"](runner.sampler)
    theirs, counts = step(logits, batch), ours.num_sampled.tolist()
    assert emitted(ours) == emitted(theirs)
    for (ids, *mine), (vllms_ids, *vllms) in zip(scores(ours, counts), scores(theirs, counts), strict=True):
        torch.testing.assert_close(mine, vllms, atol=1e-4, rtol=0)
        assert (ids == vllms_ids)[mine[0] > -torch.inf].all()
        assert all(len(set(listed)) == 3 and min(listed) >= 0 for listed in ids[:, 1:].tolist())


def test_another_way_to_accept_drafts_is_warn_once_vllm(caplog):
    assert samplers(Runner(2), rejection_sample_method="synthetic", synthetic_acceptance_rates=[0.5] * K)[0] is None
    assert 'does the sampling, because of rejection_sample_method="synthetic"' in caplog.text


@pytest.mark.parametrize("draft_vocab", [VOCAB, VOCAB - 10], ids=["fused", "narrower"])
def test_drafts_with_a_distribution_are_verified_by_the_chosen_method(draft_vocab):
    rng, count, temperature = seeded(0), 24, 0.5
    runner, logits = Runner(count), torch.full((count * (K + 1), VOCAB), -torch.inf)
    logits[:, :2] = torch.randn(len(logits), 2)
    cache = DraftLogitsCache(count, K, draft_vocab, dtype=torch.float32, fill=-torch.inf, device=CPU)
    cache.values[..., :2] = torch.randn(count, K, 2)
    drafts, params = (
        torch.randint(2, (count, K)),
        (SamplingParams(temperature=temperature, seed=n) for n in range(count)),
    )
    batch = runner.admit([Request([1], [1], own, each) for own, each in zip(drafts.tolist(), params, strict=True)], rng)
    plain = logits[:, :2], batch.cu_num_logits, drafts, torch.full((count,), temperature), torch.arange(count)
    q = (cache.values[batch.idx_mapping, :, :2] / temperature).softmax(-1)
    results = {}
    for method in ("standard", "block"):
        (_, step), _ = samplers(runner, rejection_sample_method=method)
        expected = specops.verify_drafts(*plain, torch.full((count,), 2), draft_probs=q, block=method == "block")
        results[method] = emitted(step(logits, batch, cache))
        assert results[method] == unpadded(expected.new_tokens, expected.num_new)
    assert results["standard"] != results["block"]


def test_vllms_dummy_batch_measures_vllms_own_sampler():
    runner, batch, logits = reused_runner(seeded(0), lambda rng: SamplingParams(temperature=0))
    batch.req_ids[:] = ["dummy"] * batch.num_reqs
    (plain, _), _ = samplers(runner)
    with Recorder(logits) as recorder:
        plain(logits, batch)
    assert "specops::decode_step_" not in recorder.readers and plain.sampling_states is runner.sampler.sampling_states


@pytest.mark.parametrize("lack", [None, "a custom logits processor"])
def test_a_step_without_drafts_has_the_one_column_that_pipeline_stages_expect(lack):
    runner = Runner(2)
    batch = runner.admit([Request([1], [2], [], SamplingParams(temperature=0, logprobs=1))], seeded(0))
    (plain, _), _ = samplers(runner)
    if lack:
        LACKS[lack](runner.sampler)
    assert plain(torch.eye(VOCAB)[[7]], batch).sampled_token_ids.tolist() == [[7]]


@pytest.mark.parametrize("lack", [None, "a custom logits processor"])
@pytest.mark.parametrize("temperature", [0, 0.5])
def test_the_kernels_that_a_step_needs_were_warmed_up_at_the_start(lack, temperature, monkeypatch):
    warmed, used = set(), set()

    def note(op):
        return lambda logits, *args, **kwargs: used.add((op.__name__, logits.dtype)) or op(logits, *args, **kwargs)

    monkeypatch.setattr(sampler, "warmup", lambda _, dtype, draft_dtype, ops: warmed.update((op, dtype) for op in ops))
    monkeypatch.setattr(sampler, "verify_drafts", note(specops.verify_drafts))
    monkeypatch.setattr("torch_specops.integrations.vllm.step.decode_step_", note(specops.decode_step_))
    runner, batch, logits = reused_runner(seeded(0), lambda rng: SamplingParams(temperature=temperature))
    config = engine_config(dtype="bfloat16", speculative_config={"method": "ngram", "num_speculative_tokens": K})
    _, step = custom_sampler(SimpleNamespace(vllm_config=config), runner.sampler)
    if lack:
        LACKS[lack](runner.sampler)
    step(logits.bfloat16(), batch)
    assert used and used <= warmed
