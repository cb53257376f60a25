"""`testing.check` on vLLM's own routines, and the smallest input of each fault that docs/peers.md lists."""

import pytest
import torch
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1.worker.gpu.sample import bad_words, logit_bias, min_p, penalties
from vllm.v1.worker.gpu.spec_decode.rejection_sampler_utils import rejection_sample

from tests.peers import adapters
from tests.peers.draws import seeded
from tests.peers.vllm_v2.builders import CPU, VOCAB, Request, Runner
from torch_specops import testing
from torch_specops.integrations.vllm.step import NO_SPECULATION, StepSampler

LISTS = adapters.lists(logit_bias.apply_logit_bias)
SOUND = {
    "apply_allowed_tokens_": (LISTS["apply_allowed_tokens_"],),
    "apply_logit_bias_": (LISTS["apply_logit_bias_"],),
    "apply_penalties_": (adapters.penalties(penalties),),
    "apply_bad_words_": (adapters.bad_words(bad_words),),
    "apply_top_k_top_p_": (adapters.min_p(min_p), "non_finite"),
    "verify_drafts": (adapters.greedy_verification(rejection_sample), "sampling", "non_finite"),
}
STOP, WORD = 7, 5


@pytest.mark.parametrize("op", SOUND)
def test_check_finds_nothing(op):
    assert adapters.check(op, *SOUND[op]) == ["equals_reference"]


def test_check_finds_that_min_tokens_bans_a_rows_last_token():
    with pytest.raises(testing.Counterexample, match="is -inf, but the reference gives") as caught:
        adapters.check("apply_min_tokens_", LISTS["apply_min_tokens_"])
    assert caught.value.example["logits"].shape == (1, 1)


def first_tokens(params, logits):
    """vLLM's, and ours."""
    runner = Runner(1)
    batch = runner.admit([Request([1], [], [], params)], seeded(0))
    samplers = runner.sampler, StepSampler(runner.sampler, NO_SPECULATION, CPU)
    return [sampler(logits, batch).sampled_token_ids.item() for sampler in samplers]


def test_fault_min_tokens_gives_a_token_that_is_not_allowed():
    params = SamplingParams(temperature=0, allowed_token_ids=[STOP], stop_token_ids=[STOP], min_tokens=1)
    assert first_tokens(params, torch.zeros(1, VOCAB)) == [0, STOP]


def test_fault_min_tokens_and_a_bad_word_give_a_token_outside_the_grammar():
    """vLLM gives the stop ids back to a row that has nothing else, but looks before it has banned the bad words."""
    grammar = StructuredOutputsParams(regex="a*")
    params = SamplingParams(temperature=0, structured_outputs=grammar, stop_token_ids=[STOP], min_tokens=1)
    params._bad_words_token_ids = [[WORD]]
    masked = torch.full((1, VOCAB), -torch.inf).index_fill(1, torch.tensor([WORD, STOP]), 0)
    assert first_tokens(params, masked) == [0, STOP]
