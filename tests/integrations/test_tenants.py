"""Which requests share the draft table, measured as a client would: in steps."""

from types import SimpleNamespace

import pytest
import torch

from torch_specops.integrations._table import CacheScope, Salts
from torch_specops.integrations.sglang.corpus import TableCorpus

NODES, VOCAB, COUNT = 4, 64, 24
PLAIN = {"extra_key": None, "cache_salt": None, "multimodal_inputs": None, "input_embeds": None}


def steps_of(corpus, shares_prefixes=True, **fields):
    """The model counts upwards, so a history never helps to draft. Every request has the same slot and id."""
    request = SimpleNamespace(**PLAIN | {"skip_radix_cache_insert": False} | fields, rid="id", output_ids=[1])
    request.origin_input_ids_unpadded, request.sampling_params = [0], SimpleNamespace(top_k=1)
    steps = 0
    while len(output := request.output_ids) < COUNT:
        corpus.begin([request], torch.tensor([1]), torch.tensor([0]), shares_prefixes=shares_prefixes)
        nodes = corpus.batch_get(None, [output[-NODES:]], [1 + len(output)])[0].tolist()
        corpus.observe(20 * torch.eye(VOCAB)[[token + 1 for token in nodes]])
        for token in nodes:
            if token != output[-1]:
                break
            output.append(token + 1)
        steps += 1
    return steps


def second_requests_share_of_steps(first, second):
    corpus = TableCorpus(2, 64, NODES, chain=True)
    cold = steps_of(corpus, **first)
    return steps_of(corpus, **second) / cold


APART = [
    ({"cache_salt": "a"}, {"cache_salt": "b"}),
    ({"cache_salt": "a"}, {}),
    ({}, {"extra_key": "lora"}),
    ({"cache_salt": "a"}, {"extra_key": "a"}),
    ({"extra_key": "a", "cache_salt": "bc"}, {"extra_key": "ab", "cache_salt": "c"}),
    ({"cache_salt": "None"}, {}),
    ({"cache_salt": "\ud800"}, {"cache_salt": "\ud801"}),
]
PRIVATE = [{"shares_prefixes": False}, {"multimodal_inputs": 1}, {"input_embeds": 1}, {"skip_radix_cache_insert": True}]


@pytest.mark.parametrize("fields", [{}, {"cache_salt": "a", "extra_key": "lora"}], ids=str)
def test_requests_that_would_share_a_prefix_share_the_table(fields):
    assert second_requests_share_of_steps(fields, fields) < 0.5


@pytest.mark.parametrize("share", ["0", "1"])
@pytest.mark.parametrize(("first", "second"), APART, ids=ascii)
def test_another_tenant_takes_as_many_steps_as_the_first(first, second, share, monkeypatch):
    monkeypatch.setenv("SPECOPS_SHARE_DRAFT_TABLE", share)
    assert second_requests_share_of_steps(first, second) == 1


@pytest.mark.parametrize("fields", PRIVATE, ids=str)
def test_a_request_outside_the_prefix_cache_shares_only_if_the_operator_says_so(fields, monkeypatch):
    for first, second in ((fields, fields), (fields, {}), ({}, fields)):
        assert second_requests_share_of_steps(first, second) == 1
    monkeypatch.setenv("SPECOPS_SHARE_DRAFT_TABLE", "1")
    assert second_requests_share_of_steps(fields, fields) < 0.5


def test_every_rank_gives_the_same_salts():
    scopes = [CacheScope(), CacheScope(("a",), shared=True), CacheScope()]
    first, second = (list(map(Salts().of_new_request, scopes)) for _ in range(2))
    assert first == second and len(set(first)) == 3


def test_a_setting_that_is_neither_on_nor_off_is_refused(monkeypatch):
    monkeypatch.setenv("SPECOPS_SHARE_DRAFT_TABLE", "false")
    with pytest.raises(ValueError, match="SPECOPS_SHARE_DRAFT_TABLE must be 0 or 1, got 'false'"):
        Salts()
