"""vLLM's adapters where vLLM is not installed: options, version errors, and plugins that stay out of the way."""

from importlib.metadata import entry_points
from types import SimpleNamespace

import numpy as np
import pytest

from torch_specops.integrations.vllm import NgramProposer, plugin, rejection_sample

REGISTRY = "vllm.v1.worker.gpu.spec_decode.speculator_config"
CALLER = "vllm.v1.worker.gpu.spec_decode.rejection_sampler"
STATES = "vllm.v1.worker.gpu.model_states.interface"
SCHEDULER = "vllm.v1.core.sched.scheduler"


def config(options=None):
    return SimpleNamespace(
        additional_config={} if options is None else {"specops": options},
        speculative_config=SimpleNamespace(num_speculative_tokens=4),
        model_config=SimpleNamespace(max_model_len=16),
    )


def drafts_of(proposer):
    tokens = np.array([[1, 5, 1, 6, 1] + [9] * 11] * 3, dtype=np.int32)
    return proposer.propose([[1], []], np.full(3, 5, dtype=np.int32), tokens, slot_mappings=None)


@pytest.mark.parametrize(
    ("options", "drafts"),
    [
        (None, []),
        ({"prompt_lookup_max": 2}, []),
        ({"prompt_lookup_min": 1, "prompt_lookup_max": 2}, [5, 1, 6, 1]),
        ({"prompt_lookup_min": 1, "latest": True}, [6, 1]),
        ({"prompt_lookup_max": 1, "latest": True, "periodic": True}, [6, 1, 6, 1]),
        ({"prompt_lookup_max": 1, "drafts_per_match": 3}, [5, 1, 6]),
    ],
)
def test_the_proposer_follows_its_options(pretend_installed, options, drafts):
    pretend_installed("vllm", __version__="0.33.1rc2.dev5+cpu")
    assert drafts_of(NgramProposer(config(options))) == [drafts, []]


def test_the_proposer_follows_a_length_limit_that_is_lowered_later(pretend_installed):
    pretend_installed("vllm", __version__="0.32.0")
    settings = config({"prompt_lookup_max": 1})
    proposer = NgramProposer(settings)
    settings.model_config.max_model_len = 8
    assert drafts_of(proposer) == [[5, 1], []]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ("latest", TypeError, "must be a dict"),
        ({"max_n": 3}, ValueError, "has no option 'max_n'; it takes prompt_lookup_min"),
        ({"latest": "false"}, TypeError, "latest .* must be bool"),
        ({"prompt_lookup_max": True}, TypeError, "must be int"),
        ({"prompt_lookup_min": 0}, ValueError, "min_n must be between 1"),
        ({"prompt_lookup_min": 3, "prompt_lookup_max": 2}, ValueError, "max_n must be between 3"),
    ],
)
def test_the_proposer_refuses_a_wrong_option_when_it_is_built(pretend_installed, options, error, message):
    pretend_installed("vllm", __version__="0.32.0")
    with pytest.raises(error, match=message):
        NgramProposer(config(options))


@pytest.mark.parametrize("version", ["0.4.3", "0.31.9", "0.34.0", "1.32.0", "dev"])
def test_the_proposer_refuses_other_releases(pretend_installed, version):
    pretend_installed("vllm", __version__=version)
    with pytest.raises(RuntimeError, match=f"needs vllm 0.32 to 0.33, but {version} is installed"):
        NgramProposer(config())


@pytest.mark.parametrize("version", ["0.10.2", "0.33.0", "0.34.0", "0.35.0", "0.100.0", "1.0.0", "dev"])
def test_unasked_the_installed_plugins_only_register_names(pretend_installed, monkeypatch, version):
    monkeypatch.delenv("VLLM_PLUGINS", raising=False)
    registered = {}
    pretend_installed("vllm", __version__=version)
    pretend_installed(REGISTRY, register_speculative_method=registered.__setitem__)
    caller = pretend_installed(CALLER, rejection_sample="vLLM's")
    states = pretend_installed(STATES, ModelState=SimpleNamespace(custom_sampler="vLLM's"))
    for name in ("specops", "specops_sampler", "specops_step"):
        entry_points(group="vllm.general_plugins")[name].load()()
    assert list(registered) == ([] if version in ("0.10.2", "0.33.0", "dev") else ["specops_ngram", "specops_table"])
    assert caller.rejection_sample == states.ModelState.custom_sampler == "vLLM's"


@pytest.mark.parametrize("registry", [None, {}, {"register_speculative_method": lambda config: None}])
def test_a_release_that_changed_the_hook_gets_a_warning_and_still_starts(pretend_installed, caplog, registry):
    pretend_installed("vllm", __version__="0.99.0")
    if registry is not None:
        pretend_installed(REGISTRY, **registry)
    plugin.register_method()
    assert "specops_ngram and specops_table are unavailable, because vllm 0.99.0" in caplog.text


def test_the_sampler_is_installed_when_named_and_the_scheduler_is_wrapped_once(pretend_installed, monkeypatch):
    class Scheduler:
        def _update_request_with_output(self): ...

    monkeypatch.setenv("VLLM_PLUGINS", "ascend,specops_sampler")
    pretend_installed("vllm", __version__="0.35.0")
    caller = pretend_installed(CALLER, rejection_sample="vLLM's", RejectionSampler=type("RejectionSampler", (), {}))
    # As vllm-ascend leaves it.
    pretend_installed(SCHEDULER, Scheduler=type("Balanced", (Scheduler,), {}))
    vllms = Scheduler._update_request_with_output
    plugin.replace_sampler()
    plugin.replace_sampler()
    assert caller.rejection_sample is rejection_sample
    assert Scheduler._update_request_with_output.__wrapped__ is vllms


@pytest.mark.parametrize("version", ["0.33.0", "0.36.0"])
@pytest.mark.parametrize("name", ["specops_sampler", "specops_step"])
def test_naming_a_sampler_on_another_release_is_an_error(pretend_installed, monkeypatch, version, name):
    monkeypatch.setenv("VLLM_PLUGINS", name)
    pretend_installed("vllm", __version__=version)
    with pytest.raises(RuntimeError, match=f"needs vllm 0.34 to 0.35, but {version} is installed.*{name}"):
        entry_points(group="vllm.general_plugins")[name].load()()
