"""`ngram_propose` against vLLM's numba proposer, and our proposer through vLLM's own configuration and loader."""

import numpy as np
import pytest
import torch
from vllm.v1.spec_decode.custom_class_proposer import create_custom_proposer

import torch_specops as specops
from benchmarks.engines.vllm_v1 import numba_proposer
from tests.peers.draws import history, seeded, seeds, table, unpadded
from tests.peers.vllm_config import engine_config

MAX_LEN = 64


def loaded_proposer(k, **options):
    speculative = {
        "method": "custom_class",
        "model": "torch_specops.integrations.vllm.NgramProposer",
        "num_speculative_tokens": k,
    }
    return create_custom_proposer(
        engine_config(MAX_LEN, speculative_config=speculative, additional_config={"specops": options})
    )


@seeds
@pytest.mark.parametrize(("min_n", "max_n", "k"), [(1, 1, 1), (1, 4, 5), (2, 9, 3), (5, 5, 12)])
def test_the_op_gives_numbas_drafts(seed, min_n, max_n, k):
    rng = seeded(seed)
    tokens, lengths = table([history(rng, 300) for _ in range(64)], 320)
    theirs = numba_proposer(min_n, max_n, k, 320, 64).propose(k, [[0]] * 64, lengths.numpy(), tokens.numpy())
    assert unpadded(*specops.ngram_propose(tokens, lengths, min_n, max_n, k)) == theirs
    assert any(theirs) and not all(theirs)


@pytest.mark.parametrize(
    ("options", "min_n", "max_n"),
    [
        ({}, 5, 5),
        ({"prompt_lookup_min": 2}, 2, 2),
        ({"prompt_lookup_max": 3}, 3, 3),
        ({"prompt_lookup_min": 1, "prompt_lookup_max": 4}, 1, 4),
    ],
)
def test_the_loaded_proposer_stands_in_for_numbas(options, min_n, max_n):
    ours, theirs = loaded_proposer(4, **options), numba_proposer(min_n, max_n, 4, MAX_LEN, 32)
    ours.load_model(torch.nn.Identity())
    rng = seeded(0)
    for batch in (0, 1, 20, 32):
        # The runner's buffers have a row for every slot, and a request in its prefill has sampled nothing.
        tokens, lengths = (part.numpy() for part in table([history(rng, MAX_LEN - 5) for _ in range(32)], MAX_LEN))
        sampled = [rng.choice([[], [7], [7, 8]]) for _ in range(batch)]
        assert ours.propose(sampled, lengths, tokens, slot_mappings={}) == theirs.propose(4, sampled, lengths, tokens)


def test_difference_our_drafts_leave_room_for_the_token_that_verification_adds():
    tokens = np.tile(np.arange(MAX_LEN, dtype=np.int32) % 10, (4, 1))
    arguments = [[0]] * 4, MAX_LEN - np.array([3, 2, 1, 0], dtype=np.int32), tokens
    assert list(map(len, numba_proposer(5, 5, 4, MAX_LEN, 4).propose(4, *arguments))) == [3, 2, 1, 0]
    assert list(map(len, loaded_proposer(4).propose(*arguments))) == [2, 1, 0, 0]


def test_a_wrong_option_stops_the_engine_from_starting():
    with pytest.raises(RuntimeError, match="has no option 'max_n'"):
        loaded_proposer(4, max_n=3)


def test_the_plugin_leaves_vllms_own_method_alone():
    config = engine_config(speculative_config={"method": "ngram", "num_speculative_tokens": 2})
    assert config.speculative_config.method == "ngram"
    with pytest.raises(ValueError, match="specops_ngram"):
        engine_config(speculative_config={"method": "specops_ngram", "num_speculative_tokens": 2})
