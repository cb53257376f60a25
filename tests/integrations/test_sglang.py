"""SGLang's adapter without SGLang."""

from importlib.metadata import entry_points
from types import SimpleNamespace

import pytest
import torch

from torch_specops.integrations.sglang import filter_batch
from torch_specops.integrations.sglang.verifier import accept_draft_tree

ABSENT = dict.fromkeys(
    ("topk_p", "topk_index", "bonus_tokens", "hidden_states", "draft_probs", "dsa_topk_indices", "future_indices")
)


def state_of(**fields):
    return SimpleNamespace(**ABSENT | {name: torch.tensor(values) for name, values in fields.items()})


def lists(state):
    return {name: field.tolist() for name, field in vars(state).items() if field is not None}


@pytest.fixture
def run_plugin(pretend_installed, monkeypatch):
    """Runs the installed entry point, and returns the hooks that it registered."""

    def run(version, names, entry_point="specops_filter"):
        hooks = []
        monkeypatch.setenv("SGLANG_PLUGINS", names)
        pretend_installed("sglang", __version__=version)
        registry = SimpleNamespace(register=lambda target, hook, kind: hooks.append(hook))
        kinds = dict.fromkeys(["REPLACE", "AROUND", "BEFORE", "AFTER"])
        pretend_installed("sglang.srt.plugins.hook_registry", HookRegistry=registry, HookType=kinds)
        entry_points(group="sglang.srt.plugins")[entry_point].load()()
        return hooks

    return run


def test_it_gathers_the_fields_that_are_present_even_if_some_are_padded():
    state = state_of(topk_index=[[1], [2], [3], [0]], bonus_tokens=[4, 5, 6], hidden_states=[[0.5], [1.5], [2.5]])
    filter_batch(state, torch.tensor([2, 0]), [2, 0])
    assert lists(state) == {"topk_index": [[3], [1]], "bonus_tokens": [6, 4], "hidden_states": [[2.5], [0.5]]}


def test_future_indices_are_gathered_alone():
    state = state_of(bonus_tokens=[4], future_indices=[7, 8, 9])
    filter_batch(state, torch.tensor([1]))
    assert lists(state) == {"bonus_tokens": [4], "future_indices": [8]}


@pytest.mark.parametrize("index", [-1, 2])
def test_a_request_that_some_field_lacks_is_refused(index):
    with pytest.raises(IndexError, match="'hidden_states': 2"):
        filter_batch(state_of(bonus_tokens=[4, 5, 6], hidden_states=[0.5, 1.5]), torch.tensor([index]), [index])


def test_state_without_tensors_is_refused():
    with pytest.raises(ValueError, match="no per-request tensor"):
        filter_batch(state_of(), torch.tensor([0]))


def test_the_plugin_acts_only_when_named(run_plugin):
    assert run_plugin("1.0.1", "") == run_plugin("0.5.3", "") == run_plugin("1.0.1", "specops_filters") == []
    assert run_plugin("1.0.1", "other, specops_filter")[0] is filter_batch
    assert run_plugin("1.0.1", "specops_filter", "specops_verify") == run_plugin("1.1.0", "", "specops") == []
    assert run_plugin("1.0.1", "specops_verify", "specops_verify")[0] is accept_draft_tree


@pytest.mark.parametrize("version", ["0.5.3", "1.1.0"])
@pytest.mark.parametrize("name", ["specops_filter", "specops_verify"])
def test_naming_one_on_another_release_ends_the_process_since_sglang_swallows_exceptions(run_plugin, version, name):
    with pytest.raises(SystemExit, match=f"needs sglang 1.0, but {version} is installed.*{name}"):
        run_plugin(version, name, name)
