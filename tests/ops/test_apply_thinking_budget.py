from unittest import mock

import pytest
import torch

from tests.mutants.declare import mutant
from tests.ops.calls import CONTEXT, INF, NAN, THINKING, as_tensors, banned, call, one_hot
from tests.ops.ranks import on_ranks, split_at
from torch_specops import reference
from torch_specops.reference import apply_thinking_budget as rule
from torch_specops.reference.apply_thinking_budget import end_of_first, forced_token

VALID = {name: value for name, value in CONTEXT.items() if name != "prompt_lengths"} | THINKING
LAUNCHES = {"gpu": 2, "npu": 2}
WRONG = [("cu_rows", [0, 1, 5])]


def turn(history, drafts, budget, room=0, **more):
    own = {"thinking_budget": budget, "turn_starts": 0, "start_marker": [7], "end_marker": [8]} | more
    own |= {"tokens": history + [0] * room, "lengths": len(history), "drafts": drafts}
    return {name: [value] for name, value in own.items()} | {"cu_rows": [0, len(drafts) + 1]}


def forced(device, history, drafts, budget, int_dtype=torch.int32, **more):
    """Each row's forced token, or None."""
    logits = [[1.0] * 9] * (len(drafts) + 1)
    rows = call("apply_thinking_budget_", device, int_dtype, logits=logits, **turn(history, drafts, budget, **more))
    tokens = [row.index(0.0) if 0.0 in row else None for row in rows]
    assert rows == [logits[0] if token is None else one_hot([token], 9)[0] for token in tokens]
    return tokens


def test_a_forced_ending_goes_on_past_the_end_marker(device):
    assert forced(device, [7, 1], [2, 8, 5, 6, 8], 2, forced_ending=[8, 5, 6]) == [None, 8, 5, 6, None, None]


def test_thinking_that_ends_within_its_budget_is_left_alone(device):
    assert forced(device, [7, 1, 8], [5], 2, forced_ending=[8, 5, 6]) == [None, None]


def test_a_repeated_start_marker_gives_no_new_budget(device):
    assert forced(device, [7, 1, 7], [8, 7, 1, 1], 2) == [8, None, None, None, None]


def test_an_earlier_turn_does_not_count(device):
    assert forced(device, [7, 1, 8, 2], [7, 1], 1, turn_starts=3) == [None, None, 8]


def test_markers_may_straddle_the_history_and_the_drafts(device):
    markers = {"start_marker": [7, 6], "end_marker": [4, 4, 8]}
    assert forced(device, [1, 7], [6, 4, 4, 4, 8], 1, **markers) == [None, None, 4, 8, 8, None]


def test_without_a_start_marker_the_turn_starts_with_thinking(device):
    assert forced(device, [1, 2], [8], 0, turn_starts=2, start_marker=[-1]) == [8, None]


def test_a_siblings_end_marker_does_not_count(device):
    assert forced(device, [7, 1], [8, 2, 3, 8], 2, parents=[-1, -1, 0, 1]) == [None, None, 8, None, None]


@pytest.mark.parametrize(("int_dtype", "at"), [(torch.int32, 2047), (torch.int64, 1023), (torch.int64, 2048)])
def test_markers_are_found_across_the_tiles_of_a_long_history(int_dtype, at, device):
    history, markers = [1] * at + [7, 6] + [1] * at, {"start_marker": [7, 6], "end_marker": [4, 8]}
    assert forced(device, history, [1], at + 1, int_dtype, **markers) == [None, 4]
    assert forced(device, [*history, 4, 8, 1], [], 5, int_dtype, **markers) == [None]


def test_more_rows_than_lanes(device):
    assert forced(device, [7], [1] * 129 + [8], 129) == [None] * 129 + [8, None]


def test_a_forced_row_is_finite_in_fp16_whatever_it_held(device):
    logits = torch.tensor([[6e4, NAN, INF] * 2 + [0.0, 0.0, -INF]], dtype=torch.float16)
    assert banned(call("apply_thinking_budget_", device, logits=logits, **turn([7], [], 0))) == [list(range(8))]


def forced_step(device, vocab, ending):
    """The grammar allows only token 1."""
    own = {"prompt_lengths": 1, "temperature": 1.0, "seeds": 3, "min_tokens": 0, "max_tokens": 9, "top_k": 2}
    own |= {"stop_ids": [-1], "mask_starts": 0, "repetition": 2.0, "end_marker": ending[1:], "top_p": 0.5}
    step = turn([7], [1, *ending], 1, room=4, forced_ending=ending, **own) | {"bitmask": [[0b10]] * 4, "top_n": 1}
    return torch.linspace(-1, 1, vocab, device=device).repeat(4, 1), as_tensors(step, device)


def test_the_step_forces_the_ending_past_the_grammar_and_then_obeys_it(device):
    logits, step = forced_step(device, 9, [5, 8])
    new_tokens, *_, logprobs, _, _, _ = call("decode_step_", device, logits=logits, **step)
    assert new_tokens == [[1, 5, 8, 1]]
    assert logprobs[0] == pytest.approx(logits[0].log_softmax(0)[new_tokens[0]].tolist())


def test_a_forced_token_is_scored_by_the_shard_that_holds_it(device):
    """The first rank has no tokens, and the border of the others cuts the block of one that is forced."""
    logits, step = forced_step(device, 600, [0, 290])
    results, _ = on_ranks(logits, step, split_at(0, 0, 300, 600))
    expected = reference.decode_step_(logits.cpu(), **as_tensors(step, "cpu"))
    assert expected[0].tolist() == [[1, 0, 290, 1]]
    for result in results:
        torch.testing.assert_close(tuple(result), expected, check_device=False)


def _with_rule(call, faulty):
    with mock.patch.object(rule, "forced_token", faulty):
        return call.run()


@mutant("apply_thinking_budget_")
def budget_counted_from_last_start(call):
    """A model that repeats the start marker gets a new budget."""

    def faulty(turn, budget, start, end, ending):
        last = max((at for at in range(len(turn)) if start and turn[at : at + len(start)] == start), default=0)
        return forced_token(turn[last:], budget, start, end, ending)

    return _with_rule(call, faulty)


@mutant("apply_thinking_budget_")
def ending_dropped_at_end_marker(call):
    """What a forced ending holds after the end marker is never forced."""

    def faulty(turn, budget, start, end, ending):
        return forced_token(turn, budget, start, end, ending[: end_of_first(ending, end, 0)])

    return _with_rule(call, faulty)


@mutant("apply_thinking_budget_")
def ending_forced_after_own_end(call):
    """A model that ended its thinking within the budget still gets the rest of the forced ending."""

    def faulty(turn, budget, start, end, ending):
        spent = len(turn) - (end_of_first(turn, start, 0) or 0) >= budget
        return forced_token(turn, 0 if spent else budget, start, end, ending)

    return _with_rule(call, faulty)


@mutant("apply_thinking_budget_")
def earlier_turns_thinking_counted(call):
    """The markers of earlier turns are taken for this one's."""
    return call.run(turn_starts=torch.zeros_like(call.turn_starts))


@mutant("apply_thinking_budget_", "row_equals_plain_step")
def drafted_end_marker_missed(call):
    """Drafts count towards the budget, but markers among them are not seen."""
    return call.run(drafts=call.drafts.where(call.drafts < 0, call.logits.shape[1]))
