"""Our vLLM plugins with vllm-ascend's own speculator factory, request state and configuration."""

from importlib.metadata import requires
from pathlib import Path
from types import SimpleNamespace

import pytest
import tomllib
import torch
from packaging.requirements import Requirement
from vllm.sampling_params import SamplingParams
from vllm.v1.worker.gpu.input_batch import post_update
from vllm.v1.worker.gpu.model_states.interface import ModelState
from vllm_ascend import ascend_config
from vllm_ascend.worker.v2.spec_decode import init_speculator
from vllm_ascend.worker.v2.states import AscendRequestState

from tests.integrations.test_vllm_sampler import vllm_step
from tests.peers.draws import seeded
from tests.peers.vllm_config import engine_config
from tests.peers.vllm_v2 import builders
from tests.peers.vllm_v2.test_speculator import propose
from torch_specops.integrations.vllm import rejection_sample
from torch_specops.integrations.vllm.step import custom_sampler

ONE = torch.ones(1, dtype=torch.int32)


@pytest.fixture
def runner(monkeypatch):
    monkeypatch.setattr(builders, "RequestState", AscendRequestState)
    return builders.Runner(3)


def configured(method="specops_ngram", **settings):
    return engine_config(speculative_config={"method": method, "num_speculative_tokens": 2, **settings})


@pytest.fixture
def entropy_verify(monkeypatch):
    def switch(on):
        options = ascend_config.RejectionSamplerConfig(enable_entropy_verify=on)
        monkeypatch.setattr(
            ascend_config, "get_ascend_config", lambda: SimpleNamespace(rejection_sampler_config=options)
        )

    return switch


@pytest.mark.parametrize(
    ("settings", "before"),
    [({"prompt_lookup_max": 2}, [1, 1]), ({"method": "specops_table"}, [2, 3])],
    ids=["ngram", "table"],
)
def test_it_builds_our_speculators_which_see_the_token_just_sampled(runner, settings, before, monkeypatch):
    """With the length from before that token, the drafts would stay as they were."""
    monkeypatch.setattr(ModelState, "custom_sampler", ModelState.custom_sampler)
    config, states = configured(**settings), runner.states
    speculator = init_speculator(config, builders.CPU, states)
    # Only under this name does Ascend's runner keep the histories on the device.
    assert config.speculative_config.method == "ngram"
    batch = runner.admit([builders.Request([1, 2, 3, 4, 1], [], [], SamplingParams())], seeded(0))
    assert propose(speculator, runner, batch, ONE).tolist() == [before]
    kept = states.num_computed_tokens.gpu, states.last_sampled_tokens, None
    post_update(
        batch.idx_mapping,
        *kept,
        torch.tensor([[2]]),
        ONE,
        ONE * 0,
        None,
        states.all_token_ids.gpu,
        states.total_len.gpu,
    )
    assert propose(speculator, runner, batch, ONE).tolist() == [[3, 4]]


def test_both_samplers_refuse_entropy_verification(runner, entropy_verify):
    model_state = SimpleNamespace(vllm_config=configured())
    for call in (lambda: custom_sampler(model_state, runner.sampler), lambda: rejection_sample(**vllm_step())):
        entropy_verify(False)
        assert len(call()) == 2
        entropy_verify(True)
        with pytest.raises(ValueError, match="would ignore vllm-ascend's enable_entropy_verify"):
            call()


def test_installing_us_with_any_extra_for_users_replaces_nothing_that_it_pins():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    extras = (line for extra in ("npu", "demo", "testing") for line in project["optional-dependencies"][extra])
    ours = {
        each.name.replace("_", "-"): each.specifier for each in map(Requirement, [*project["dependencies"], *extras])
    }
    theirs = [(each.name, clause) for each in map(Requirement, requires("vllm-ascend")) for clause in each.specifier]
    pinned = {name: clause.version for name, clause in theirs if clause.operator in ("==", "===") and name in ours}
    assert pinned.keys() == {"torch", "torch-npu", "triton-ascend", "transformers"}
    assert [name for name, version in pinned.items() if version not in ours[name]] == []
