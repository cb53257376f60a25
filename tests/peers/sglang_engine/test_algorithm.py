"""What `SPECOPS_TREE` refuses at the start, through SGLang's own registry."""

from types import SimpleNamespace

import pytest

from tests.peers import no_torchvision  # noqa: F401
from tests.peers.sglang_engine import native_ops  # noqa: F401
from torch_specops.integrations.sglang.plugins import ALGORITHM, register_algorithm
from torch_specops.limits import MAX_NODES

# isort: split
from sglang.srt.speculative import spec_registry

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
