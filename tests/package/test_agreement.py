"""Simulated ranks that were not given the same: all fail on the first collective, and write nothing."""

import pytest
import torch
from hypothesis import HealthCheck, given, settings

from tests.ops.calls import NAN, as_tensors
from tests.ops.catalogue import VALID
from tests.ops.ranks import on_ranks, split_at
from torch_specops.distributed.digests import DIGESTED, digests_of
from torch_specops.distributed.entry import bind_step
from torch_specops.testing.calls import without
from torch_specops.testing.padding import fill_padding, garbage
from torch_specops.testing.strategies import Scale, arguments

STEP = as_tensors(VALID["decode_step_"], "cpu")
LOGITS = STEP.pop("logits")
CUTS = ("top_k", "top_p", "min_p")
LARGE = ("tokens", "bitmask", "vocab_bytes")


def errors_with(last, step=STEP):
    sent = []
    errors, steps = on_ranks(LOGITS, step, split_at(0, 1, 2, 4), sent=sent, last=last)
    assert len(sent) == 1
    for own, before in zip(steps, (step, step, step | last), strict=True):
        assert all(torch.equal(own[name], before[name]) for name in ("tokens", "lengths"))
    assert all(isinstance(error, ValueError | TypeError) for error in errors), errors
    return list(map(str, errors))


@pytest.mark.parametrize("name", sorted(name for name in STEP if torch.is_tensor(STEP[name]) and name not in LARGE))
def test_one_entry_differs(name):
    """Whether the other value is valid or not."""
    other = STEP[name].clone()
    other.view(-1)[0] += 2**-20 if other.is_floating_point() else 1
    first, second, last = errors_with({name: other})
    differs = f"ranks 0 and 2 differ in {name}"
    assert first == second
    assert (first.endswith(differs) and last == first) or ("rank 2 refused" in first and "edit_shard" in last)


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ({"drafts": torch.tensor([[2], [3]]).int()}, "drafts"),
        ({"seeds": torch.tensor([2, 1]).int()}, "seeds"),
        ({"seeds": torch.tensor([1, 2 + 2**32])}, "seeds"),
        ({"top_n": 0}, "top_n"),
        ({"top_n": None}, "top_n"),
        ({"processed_logprobs": True}, "processed_logprobs"),
        ({"max_top_k": 64}, "max_top_k"),
        ({"max_top_k": 1024}, "max_top_k"),
        ({"top_p": None}, "top_p"),
        (dict.fromkeys(CUTS), "top_k"),
        ({"logits": LOGITS.bfloat16()}, "the shard's dtype"),
        ({"tokens": STEP["tokens"][:, :3]}, "some tensor's shape or dtype"),
        ({"max_tokens": STEP["max_tokens"].short()}, "some tensor's shape or dtype"),
    ],
)
def test_the_difference_is_named_even_if_it_changes_the_collectives(last, cause):
    assert all(error.endswith(f"ranks 0 and 2 differ in {cause}") for error in errors_with(last))


@pytest.mark.parametrize("left_out", [(), CUTS], ids=["cut", "uncut"])
@pytest.mark.parametrize(
    ("last", "message"),
    [
        ({"temperature": torch.tensor([NAN, 1.0])}, "temperature"),
        ({"bitmask": STEP["bitmask"][:1]}, "mask_starts"),
        ({"seeds": torch.ones(2)}, "seeds must be int32"),
        ({"drafts": STEP["drafts"][:1]}, "drafts must have shape"),
        ({"top_n": -1}, "top_n must be between"),
        ({"max_top_k": 0}, "max_top_k must be between 1 and 1024"),
        ({"max_top_k": 50.0}, "max_top_k must be between 1 and 1024"),
        ({"top_n": None, "processed_logprobs": True}, "needs top_n"),
    ],
)
def test_one_rank_has_a_wrong_argument(last, message, left_out):
    *others, own = errors_with(last, without(STEP, *left_out))
    assert message in own and all("rank 2 refused" in error for error in others)


@pytest.mark.parametrize("everywhere", [False, True])
@pytest.mark.parametrize(("top_k", "top_p"), [(3, 1.0), (0, 0.5), (-1, 0.5), (4, 0.5)])
def test_a_top_k_past_its_bound(top_k, top_p, everywhere):
    good = {"max_top_k": 2, "temperature": torch.ones(2), "top_k": torch.tensor([2, 2]), "top_p": torch.ones(2)}
    wrong = {"top_k": torch.tensor([2, top_k]), "top_p": torch.tensor([1.0, top_p])}
    errors = errors_with(wrong, STEP | good | (wrong if everywhere else {}))
    assert all(f"top_k[1] on rank {0 if everywhere else 2} is past max_top_k" in error for error in errors)


@pytest.mark.parametrize(("temperature", "top_k", "top_p"), [(0.0, 3, 0.5), (1.0, 0, 1.0), (1.0, 4, 1.0)])
def test_a_request_that_is_not_filtered_is_within_every_bound(temperature, top_k, top_p):
    step = STEP | as_tensors({"temperature": [temperature] * 2, "top_k": [top_k] * 2, "top_p": [top_p] * 2}, "cpu")
    (bounded, _), (free, _) = (on_ranks(LOGITS, step | {"max_top_k": own}, split_at(0, 2, 4))[0] for own in (1, None))
    torch.testing.assert_close(bounded, free)


@settings(max_examples=60, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(arguments("decode_step_", without=["draft_probs", "draft_logits"], scale=Scale.TINY))
def test_ranks_may_differ_in_their_padding(args):
    own, other = (
        digests_of(args["logits"], bind_step((), without(each, "logits")))
        for each in (args, fill_padding("decode_step_", args, garbage(seed=0)))
    )
    assert [name for name, same in zip(DIGESTED, own == other, strict=True) if not same] == []
