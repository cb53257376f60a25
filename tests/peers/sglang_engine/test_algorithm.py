"""What happens at the start, through SGLang's own registries."""

from types import SimpleNamespace
from unittest import mock

import pytest

from tests.peers import no_torchvision  # noqa: F401
from tests.peers.sglang_engine import native_ops  # noqa: F401
from torch_specops.integrations.sglang import hooks
from torch_specops.integrations.sglang.plugins import ALGORITHM, register_algorithm
from torch_specops.limits import MAX_NODES

# isort: split
from sglang.srt.plugins.hook_registry import HookRegistry
from sglang.srt.speculative import spec_registry
from sglang.srt.speculative.ngram_worker import NGRAMWorker

FINE = {"device": "cpu", "speculative_ngram_external_corpus_path": None, "speculative_num_draft_tokens": None}


@pytest.fixture
def registered(monkeypatch):
    def on(release):
        monkeypatch.setattr("sglang.__version__", release)
        monkeypatch.setattr(spec_registry, "_REGISTRY", {})
        register_algorithm()
        return spec_registry.get_spec(ALGORITHM)

    return on


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"device": "npu"}, "cannot run on an NPU"),
        ({"speculative_ngram_external_corpus_path": "corpus.jsonl"}, "takes no --speculative-ngram-external"),
        ({"speculative_num_draft_tokens": MAX_NODES + 2}, f"up to {MAX_NODES + 1}"),
    ],
)
def test_a_setting_that_it_cannot_honour_is_named(registered, given, message):
    with pytest.raises(ValueError, match=message):
        registered("1.0.1").handle_server_args(SimpleNamespace(**FINE | given))


def test_another_release_is_named_once_the_algorithm_is_chosen(registered):
    algorithm = registered("1.1.0")
    for start in (algorithm.validate_server_args, algorithm.factory):
        with pytest.raises(RuntimeError, match=r"SPECOPS_TREE needs sglang 1\.0, but 1\.1\.0 is installed"):
            start(SimpleNamespace(**FINE))


def test_every_hook_finds_its_target_and_a_starting_worker_warms_our_ops_up(monkeypatch):
    """SGLang only logs a hook that it could not apply."""
    warmed = []
    monkeypatch.setattr(hooks, "warmup", lambda device, dtype, ops: warmed.extend(ops))
    hooks.register_hook()
    hooks.register_verifier()
    HookRegistry.apply_hooks()
    assert HookRegistry._patched == set(HookRegistry._hooks)
    NGRAMWorker.prewarm_sampling(mock.Mock())
    assert sorted(warmed) == ["apply_top_k_top_p_", "spec_info_filter", "verify_tree"]
