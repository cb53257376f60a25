import math
from unittest import mock

import pytest
import torch

from tests.mutants.declare import mutant
from tests.ops.calls import (
    BIG,
    INF,
    NAN,
    ROWS,
    WALK,
    call,
)
from torch_specops.reference.noise import Noise

VALID = {
    **{name: ROWS[name] for name in ("logits", "cu_rows")},
    **{name: WALK[name] for name in ("temperature", "seeds", "param_slots")},
    "depths": [0, 1, 1, -1, 2],
    "seq_lens": [3, 3],
    "num_children": 2,
    "vocab_ids": [1, 2, 255, 600],
    "target_vocab": 700,
    "logit_error": 0.7,
}
LAUNCHES = {"gpu": 3, "npu": 3}
WRONG = [("depths", [0, 1025, 1, 1, BIG])]
WRONG += [
    ("vocab_ids", ids) for ids in ([1, 2, 2, 3], [600, 255, 2, 1], [-1, 0, 1, 2], [0, 1, 2, 700], [BIG, -BIG] * 2)
]
WRONG_IN_64_BITS = [("vocab_ids", [0, 1, 2, 2**32 + 3])]


def test_a_compact_head_that_knows_the_target_always_drafts_its_sample(device):
    generator = torch.Generator().manual_seed(0)
    ids = torch.randperm(5000, generator=generator)[:600].sort().values
    compact, target = torch.randn(8, 600, generator=generator), torch.full((8, 5000), -INF)
    target[:, ids] = compact
    request = {"cu_rows": list(range(9)), "temperature": [1.0] * 8, "seeds": list(range(8)), "seq_lens": [5] * 8}
    head = {"logits": compact, "depths": [0] * 8, "vocab_ids": ids, "target_vocab": 5000}
    plain = call("verify_drafts", device, logits=target, drafts=[[]] * 8, **request)
    assert call("sample_drafts", device, **head, **request)[0] == plain[0]


def test_the_next_best_token_stands_for_the_rest(device):
    request = {"cu_rows": [0, 2], "depths": [0, 0], "temperature": [0.0], "seeds": [0], "seq_lens": [1]}
    logits = torch.tensor([[1.0, 4.0, 2.0, 0.5], [0.0, 3.0, 0.0, 0.0]]).log()
    children, logprobs = call("sample_drafts", device, logits=logits, **request, num_children=2, logit_error=0.5)
    assert children == [[1, 2], [1, -1]]
    torch.testing.assert_close(torch.tensor(logprobs).exp(), torch.tensor([[16 / 23, 4 / 23], [1, 0]]))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"target_vocab": None}, "missing: target_vocab"),
        ({"target_vocab": 2**24 + 1}, "target_vocab must be"),
        ({"logit_error": NAN}, "logit_error must be"),
        ({"num_children": 1, "with_distribution": True}, "logit_error is for the target's noise"),
    ],
)
def test_wrong_options_are_refused(device, wrong, message):
    with pytest.raises(ValueError, match=message):
        call("sample_drafts", device, **VALID | wrong)


@mutant("sample_drafts")
def noise_by_compact_column(call):
    """A compact head's tokens get the noise of their columns, not that of the target's ids."""
    children, logprobs = call.run(vocab_ids=None, target_vocab=None)
    ids = torch.arange(call.logits.shape[1]) if call.vocab_ids is None else call.vocab_ids
    return ids[children.long()].int().where(children >= 0, -1), logprobs


@mutant("sample_drafts")
def children_scored_without_their_noise(call):
    """Children are ranked under the noise, but their chances know nothing of it."""
    greedy = torch.zeros_like(call.temperature)
    return call.run()[0], call.run(**{} if call.logit_error is None else {"temperature": greedy})[1]


@mutant("sample_drafts")
def children_are_the_likeliest(call):
    """The children are the drafter's top tokens, whatever the target's noise."""
    with mock.patch.object(Noise, "scores", lambda self, x, stream: x):
        return call.run()


@mutant("sample_drafts")
def children_raced_at_the_root(call):
    """Every node's children get the noise of the step's first position."""
    return call.run(depths=call.depths.clamp(max=0))


def _with_the_targets_noise(call, **changes):
    """A draft that is to come with its distribution, raced under noise that `verify_drafts` uses too."""
    return call.run_host_kernel(**({"with_distribution": False} | changes if call.with_distribution else {}))


@mutant("sample_drafts", "joint_distribution")
def drafted_one_position_late(call):
    """A draft has the noise with which the target draws the token after it."""
    return _with_the_targets_noise(call, seq_lens=call.seq_lens + 1)


@mutant("sample_drafts", "joint_distribution")
def drafted_one_position_early(call):
    """A draft has the noise with which the target drew the token before it."""
    return _with_the_targets_noise(call, seq_lens=(call.seq_lens - 1).clamp(min=0))


@mutant("sample_drafts", "joint_distribution")
def drafted_at_one_position(call):
    """All drafts of a step have the same noise."""
    return _with_the_targets_noise(call, depths=call.depths.clamp(max=0))


@mutant("sample_drafts", "joint_distribution")
def drafter_keyed_by_position(call):
    """The drafter has a seed of its own, but a position that is drafted again gets the noise that it had."""
    return _with_the_targets_noise(call, seeds=~call.seeds)


@mutant("sample_drafts", "joint_distribution")
def unlikely_draft_dropped(call):
    """A draft with a chance below a quarter is withheld."""
    children, logprobs = call.run_host_kernel()
    return children.masked_fill(logprobs < math.log(0.25), -1), logprobs
