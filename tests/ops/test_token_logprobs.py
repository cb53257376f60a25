import math

import pytest
import torch

from tests.mutants.declare import mutant
from tests.mutants.shared import without_prompt_rows
from tests.ops.calls import BIG, ROWS, call, zeros

VALID = {
    **ROWS,
    "token_ids": [[1, 2], [3, 0]],
    "top_n": 2,
    "num_tokens": [2, 2],
    "temperature": [0.5, 0.0],
    "param_slots": [1, 0],
}
LAUNCHES = {"gpu": 3, "npu": 2}
WRONG = [("token_ids", [[1, 2], [4, 0]]), ("token_ids", [[1, 2], [BIG, 0]])]


def test_logprobs_end_where_the_text_stops_and_skip_a_prefill_chunk(device):
    args = {"logits": zeros(5, 8), "cu_rows": [0, 1, 5], "num_prompt_rows": [1, 0], "top_n": 1}
    tokens = {"token_ids": [[5, -1, -1, -1], [5, 6, 7, 0]], "num_tokens": [1, 2]}
    logprobs, ranks, _, _ = call("token_logprobs", device, **args, **tokens)
    assert ranks == [[-1] * 4, [1, 1, -1, -1]]
    assert logprobs == [[0] * 4, pytest.approx([-math.log(8)] * 2 + [0] * 2)]


def test_a_temperature_divides_the_logits_unless_it_is_greedy(device):
    args = {"logits": [[0.0, math.log(3)]] * 3, "cu_rows": [0, 1, 2, 3], "token_ids": [[0]] * 3, "top_n": 1}
    logprobs, ranks, _, top = call("token_logprobs", device, **args, temperature=[0.0, 0.5], param_slots=[1, -1, 0])
    assert ranks == [[2], [-1], [2]]
    assert torch.tensor(logprobs).exp().flatten().tolist() == pytest.approx([0.1, 1, 0.25])
    assert torch.tensor(top).exp().flatten().tolist() == pytest.approx([0.9, 0, 0.75])
    assert call("token_logprobs", device, **args, param_slots=[7, -1, 0])[1] == ranks


@mutant("token_logprobs")
def greedy_scored_as_certain(call):
    """A temperature just above 0 divides the logits, although it means greedy."""
    return call.run(temperature=None if call.temperature is None else call.temperature.float().clamp(min=2e-5))


@mutant("token_logprobs")
def normaliser_loses_digits(call):
    """The row's maximum is added to the normaliser before it is subtracted from the logit."""
    logprobs, ranks, *top = call.run()
    largest = call.logits.float().nan_to_num(0.0, 0.0, 0.0).clamp(max=3000).max() if len(call.logits) else 0.0
    return logprobs - largest + largest, ranks, *top


@mutant("token_logprobs")
def banned_tokens_listed(call):
    """Tokens at -inf are listed among the likeliest."""
    logprobs, ranks, top_ids, top_logprobs = call.run()
    listed = call.run(logits=call.logits.float().clamp(min=-3e38))[2]
    return logprobs, ranks, torch.where(ranks[..., None] > 0, listed, top_ids), top_logprobs


@mutant("token_logprobs", "whole_engine")
def logprobs_with_prompt_rows(call):
    """Emitted tokens are scored on rows counted without the prompt rows."""
    return call.run(**{} if call.prompt else without_prompt_rows(call))


@mutant("token_logprobs")
def path_cut_to_chain(call):
    """Token j is scored on no row past row j, as in a chain."""
    return call.run(path=None if call.path is None else call.path.clamp(max=torch.arange(call.path.shape[1])))
