import math
from unittest import mock

import pytest
import torch

import torch_specops as specops
from tests.mutants.declare import mutant
from tests.ops.calls import CONTEXT, NAN, STOP_RULES, WALK, call
from torch_specops import reference
from torch_specops.reference import apply_thinking_budget as rule
from torch_specops.reference import decode_step
from torch_specops.reference.batch import paths_of, sampling_rows

# The catalogue adds the arguments of the logits processors, from their own calls.
VALID = {
    **CONTEXT,
    **{name: value for name, value in WALK.items() if name != "num_acceptable"},
    **{name: value for name, value in STOP_RULES.items() if name != "num_generated"},
    "word_starts": [0, 0],
    "allowed_ids": [[1, 2, 3], [3, 1, 0]],
    "num_allowed_ids": [3, 3],
    "top_n": 2,
}
LAUNCHES = {"gpu": 4, "npu": 5}
WRONG = [
    ("slots", [1, 1]),
    ("lengths", [5, 3]),
    ("lengths", [3, 5]),
    ("cu_rows", [0, 1, 5]),
    ("bias_ids", [[1, 1], [3, 0]]),
]


def one_step(device, logits, **more):
    args = {"cu_rows": [0, 1], "drafts": [[]], "tokens": [[0, 1, 0]], "lengths": [2], "prompt_lengths": [1]}
    args |= {"temperature": [0.0], "seeds": [0], "min_tokens": [0], "max_tokens": [9], "stop_ids": [[-1]]}
    return call("decode_step_", device, logits=logits, **args | more)[0][0][0]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("draw", [{}, {"temperature": [1.0], "top_k": [1]}], ids=["greedy", "cut"])
@pytest.mark.parametrize(
    "control", [{"frequency": [0.005]}, {"repetition": [1.0002]}, {"bias_ids": [[2]], "bias": [[0.005]]}], ids=min
)
def test_the_step_keeps_an_edit_that_16_bits_would_round_away(control, draw, dtype, device):
    assert one_step(device, torch.tensor([[0.0, 20.0, 20.0]], dtype=dtype), **control, **draw) == 2


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_step_takes_a_penalised_finfo_min_for_a_mask(dtype, device):
    logits = torch.tensor([[torch.finfo(dtype).min] * 2 + [0.0]], dtype=dtype)
    assert one_step(device, logits, min_tokens=[5], stop_ids=[[2]], presence=[-2.0]) == 2


def test_the_step_scores_nothing_for_a_row_whose_draft_probs_are_flagged(device):
    args = {"cu_rows": [0, 2], "drafts": [[0]], "tokens": [[0] * 3], "lengths": [1], "prompt_lengths": [1]}
    args |= {"temperature": [1.0], "seeds": [0], "min_tokens": [0], "max_tokens": [9], "stop_ids": [[-1]]}
    step = call("decode_step_", device, logits=[[0.0, 0.0]] * 2, **args, draft_probs=[[[-2.0, 7.5]]], top_n=1)
    assert (step[1], step[5], step[8]) == ([0], [3], [[-1, -1]])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("temperature", "weights"),
    [(0.5, {1: math.exp(4), 600: math.exp(2)}), (0.0, {1: math.exp(2), 600: math.exp(1), 4200: 1.0})],
    ids=["sampled", "greedy"],
)
def test_processed_logprobs_are_those_of_the_distribution_that_was_sampled_from(temperature, weights, dtype, device):
    """Token 1 is penalised, 600 is biased, `min_tokens` bans 3, and top-k drops 4200 unless the request is greedy."""
    logits = torch.full((1, 4208), -math.inf, dtype=dtype)
    logits[0, [1, 3, 600, 4200]] = torch.tensor([4.0, 9.0, -2.0, 0.0], dtype=dtype)
    args = {"cu_rows": [0, 1], "drafts": [[]], "tokens": [[0, 1, 0]], "lengths": [2], "prompt_lengths": [1]}
    args |= {"temperature": [temperature], "seeds": [0], "min_tokens": [5], "max_tokens": [9], "stop_ids": [[3]]}
    args |= {"repetition": [2.0], "bias_ids": [[600]], "bias": [[3.0]], "top_k": [2], "top_n": 4}
    step = call("decode_step_", device, logits=logits, **args, processed_logprobs=True)
    token, logprob, rank, ids, top = (each[0][0] for each in (step[0], *step[7:]))
    expected = {each: math.log(weight / sum(weights.values())) for each, weight in weights.items()}
    assert (ids, rank) == ([*weights, -1, -1][:4], 1 + ids.index(token))
    assert [logprob, *top] == pytest.approx([expected[token], *expected.values(), -math.inf, -math.inf][:5], abs=1e-6)
    with pytest.raises(ValueError, match="processed_logprobs=True needs top_n"):
        call("decode_step_", device, logits=logits, **args | {"top_n": None}, processed_logprobs=True)


@mutant("decode_step_")
def processed_logprobs_before_the_filters(call):
    """Processed logprobs are normalised over the tokens that top-k, top-p and min-p drop too."""
    unfiltered = []

    def cut(logits, *positional, **keywords):
        unfiltered.append(logits.clone())
        reference.apply_top_k_top_p_(logits, *positional, **keywords)

    def score(logits, *positional, **keywords):
        return reference.token_logprobs(unfiltered[0] if call.processed_logprobs else logits, *positional, **keywords)

    with mock.patch.multiple(decode_step, apply_top_k_top_p_=cut, token_logprobs=score):
        return call.run()


@mutant("decode_step_")
def processed_logprobs_at_temperature_1(call):
    """Processed logprobs leave the temperature out."""

    def score(*positional, **keywords):
        return reference.token_logprobs(*positional, **keywords | {"temperature": None})

    with mock.patch.object(decode_step, "token_logprobs", score):
        return call.run()


@mutant("decode_step_")
def block_ignored_by_step(call):
    """The step judges drafts one by one, although a block is asked for."""
    return call.run(block=False)


def _watched(op):
    return mock.patch.object(decode_step, op, wraps=getattr(reference, op))


@mutant("decode_step_", "inputs_unchanged")
def step_writes_the_logits(call):
    """The controls are applied to the caller's logits."""
    with _watched("apply_top_k_top_p_") as cut:
        results = call.run()
    call.logits.copy_(cut.call_args.args[0])
    return results


@mutant("decode_step_", "whole_engine")
def logprobs_of_edited_logits(call):
    """Tokens are scored after the controls."""

    def score(raw, *positional, **keywords):
        return reference.token_logprobs(cut.call_args.args[0], *positional, **keywords)

    with _watched("apply_top_k_top_p_") as cut, mock.patch.object(decode_step, "token_logprobs", score):
        return call.run()


@mutant("decode_step_")
def bias_after_penalties(call):
    """The bias is added after the penalties, so the repetition penalty does not scale it."""

    def penalise(*positional, **keywords):
        reference.apply_penalties_(*positional, **keywords)
        for put_off in bias.call_args_list:
            reference.apply_logit_bias_(*put_off.args, **put_off.kwargs)

    with mock.patch.multiple(decode_step, apply_penalties_=penalise, apply_logit_bias_=(bias := mock.Mock())):
        return call.run()


@mutant("decode_step_", "step_equals_separate_ops")
def tokens_past_the_stop_left(call):
    """`new_tokens` still holds what was accepted after the stop."""
    with _watched("check_stop") as stop:
        _, *results = call.run()
    return stop.call_args.args[0], *results


@mutant("decode_step_")
def lowest_float_taken_for_open(call):
    """A token at `finfo.min` counts as open, so `min_tokens` bans the stop ids that a finished grammar left."""

    def ban(logits, *positional, **keywords):
        lowest = torch.finfo(torch.bfloat16).min
        logits[logits.isfinite() & (logits <= lowest)] = lowest / 2
        reference.apply_min_tokens_(logits, *positional, **keywords)

    with mock.patch.object(decode_step, "apply_min_tokens_", ban):
        return call.run()


@mutant("decode_step_", "equals_fp32_copy")
def penalties_rounded_to_the_dtype(call):
    """A penalised logit is rounded to the logits' dtype, which loses a small penalty."""

    def penalise(logits, **keywords):
        reference.apply_penalties_(logits, **keywords)
        logits.copy_(logits.to(call.logits.dtype))

    with mock.patch.object(decode_step, "apply_penalties_", penalise):
        return call.run()


@mutant("decode_step_")
def bans_outrank_the_budget(call):
    """A forced token that the grammar or a list bans stays banned, so the request dies."""

    def force(logits, **keywords):
        banned = logits == -torch.inf
        rule.apply_thinking_budget_(logits, **keywords)
        logits[banned] = -torch.inf

    with mock.patch("torch_specops.reference.decode_step.apply_thinking_budget_", force):
        return call.run()


def _depths(call, request):
    rows = sampling_rows(call.cu_rows, call.num_prompt_rows, request)
    return {j: len(path) for j, path in paths_of(call.drafts, call.parents, call.flat_drafts, request, rows).items()}


@mutant("decode_step_")
def masks_taken_by_depth(call):
    """A node gets the grammar mask of its depth, as in a chain, and not that of its row."""
    if call.bitmask is None:
        return call.run()
    if call.mask_rows is not None:
        rows = call.mask_rows.clone()
        for request in range(len(rows)):
            for j, depth in _depths(call, request).items():
                rows[request, j] = call.mask_rows[request, depth]
        return call.run(mask_rows=rows)
    bitmask = call.bitmask.clone()
    for request, start in enumerate(call.mask_starts.tolist()):
        for j, depth in _depths(call, request).items() if 0 <= start < len(bitmask) else ():
            bitmask[start + j : start + j + 1] = call.bitmask[start + min(depth, len(bitmask) - start - 1)]
    return call.run(bitmask=bitmask)


@pytest.mark.parametrize("slots", [None, [2, -1, 0, 1]])
def test_an_ended_request_stays_ended(device, slots):
    """Slot 0 meets its stop id, slot 1 has a NaN and slot 2 runs on."""

    def t(values, dtype=None):
        return torch.tensor(values, dtype=dtype, device=device)

    order = [0, 1, 2] if slots is None else slots
    history = specops.History(t([[1, 0, 0]] * 3), t([1] * 3), t([1] * 3), slots and t(slots))
    greedy = specops.Sampling(t([0.0] * len(order)), t([0] * len(order)))
    stops, ended = specops.Stops(greedy.seeds, greedy.seeds + 9, greedy.seeds[:, None] + 3), t([0] * 3)
    rows = t(list(range(len(order) + 1))), t([[]] * len(order), torch.int32)
    for wanted in ([[0, 0, 0, 1], [NAN] * 4, [0, 0, 1, 0]], [[0, 0, 1, 0]] * 3):
        step = specops.decode_step_(t(wanted, torch.float32)[order], *rows, history, greedy, stops, ended=ended)
        assert ended.tolist() == [specops.StopReason.STOP_ID, -specops.Status.NOT_FINITE, 0]
        assert step.reason.tolist() == [slot == 0 for slot in order]
        assert step.status.tolist() == [2 * (slot == 1) for slot in order]
    assert history.tokens.tolist() == [[1, 3, 0], [1, 0, 0], [1, 2, 2]] and history.lengths.tolist() == [2, 1, 3]
