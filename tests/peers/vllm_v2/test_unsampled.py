"""A status on its way from our samplers to the host, through vLLM's own classes."""

import pickle
from dataclasses import fields
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from vllm.sampling_params import SamplingParams
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.worker.gpu import async_utils, model_runner
from vllm.v1.worker.gpu.sample import batch_shard
from vllm.v1.worker.gpu.spec_decode import rejection_sampler

from tests.peers.draws import seeded
from tests.peers.vllm_config import engine_config
from tests.peers.vllm_v2.builders import CPU, VOCAB, K, Request, Runner
from torch_specops import Status
from torch_specops.integrations.vllm import install_rejection_sampler
from torch_specops.integrations.vllm.step import StepSampler

EXPECTED = [[7, 7], Status.NOT_FINITE, [7], Status.ALL_BANNED]


@pytest.fixture(params=["step", "rejection sampler in chunks"])
def sampled(request, monkeypatch):
    """The third request's second row fails, after it has its token."""
    runner, logits = Runner(4), torch.eye(VOCAB)[[7] * 8]
    batch = runner.admit([Request([1], [2], [7], SamplingParams(temperature=0)) for _ in range(4)], seeded(0))
    logits[2], logits[5], logits[6] = torch.nan, torch.inf, -torch.inf
    speculation = engine_config(speculative_config={"method": "ngram", "num_speculative_tokens": K}).speculative_config
    if request.param == "step":
        return StepSampler(runner.sampler, speculation, CPU)(logits, batch)
    monkeypatch.setattr(rejection_sampler, "rejection_sample", rejection_sampler.rejection_sample)
    monkeypatch.setattr(rejection_sampler.RejectionSampler, "__init__", rejection_sampler.RejectionSampler.__init__)
    monkeypatch.setattr(rejection_sampler, "get_max_chunk_logits", lambda vocab: 5)
    install_rejection_sampler()
    return rejection_sampler.RejectionSampler(runner.sampler, speculation, CPU)(logits, batch)


def at_the_scheduler(output):
    """Each request's tokens, or its status."""
    assert 0 <= output.sampled_token_ids.min() <= output.sampled_token_ids.max() < VOCAB
    given = {"req_ids": list("abcd"), "req_id_to_index": {}}
    empty = ModelRunnerOutput(
        **{each.name: given[each.name] for each in fields(ModelRunnerOutput) if each.name in given}
    )
    with mock.patch.object(async_utils, "stream"), mock.patch("torch.Event"), mock.patch("torch.cuda.Event"):
        copied = async_utils.AsyncOutput(empty, output, output.num_sampled, mock.Mock(), mock.Mock(), False, None)
    tokens = pickle.loads(pickle.dumps(copied.get_output().sampled_token_ids))
    return [getattr(each, "status", each) for each in tokens]


def test_a_status_arrives_in_the_place_of_the_tokens(sampled):
    assert at_the_scheduler(sampled) == EXPECTED


def test_it_follows_its_request_through_batch_sharded_sampling(sampled, monkeypatch):
    monkeypatch.setattr(batch_shard, "tensor_model_parallel_all_gather", lambda packed, dim: packed)
    order, num_rejected = [3, 0, 2, 1], sampled.num_rejected.clone()
    sizes = {"max_num_logits_per_req": 2, "max_num_reqs_per_rank": 4, "num_local_reqs": 4}
    layout = SimpleNamespace(gathered_src_indices=torch.tensor(order), **sizes)
    gathered = model_runner.gather_sampler_output(sampled, layout, device=CPU, global_batch=None, local_batch=None)
    assert at_the_scheduler(gathered) == [EXPECTED[place] for place in order]
    assert torch.equal(gathered.num_rejected, num_rejected[order])
