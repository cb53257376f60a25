"""Faults that engines shipped in stop checks and beam search, as small fixed inputs."""

import pytest

from tests.ops.calls import INF, call, strings
from torch_specops import StopReason

DIGITS = [b"%d" % digit for digit in range(10)]


def stop(device, new, stops=(), prompt=(0,), output=(), vocab=DIGITS, min_tokens=0, max_tokens=99):
    """(num_kept, reason, stop_index, overshoot) for one request whose stop id is 2."""
    history = [*prompt, *output]
    args = {"num_generated": [len(output)], "min_tokens": [min_tokens], "max_tokens": [max_tokens], "stop_ids": [[2]]}
    if stops:
        args |= {**strings([stops], vocab), "tokens": [history], "lengths": [len(history)]}
    return tuple(value for [value] in call("check_stop", device, new_tokens=[new], num_new=[len(new)], **args))


def test_stop_id_inside_a_step_that_also_crosses_the_length_limit(device):
    assert stop(device, [5, 2, 7, 8], output=[4], max_tokens=4) == (2, StopReason.STOP_ID, 0, 0)
    assert stop(device, [5, 6, 7, 2], output=[4], max_tokens=4) == (3, StopReason.LENGTH, -1, 0)
    assert stop(device, [5, 6, 2], output=[4], max_tokens=4) == (3, StopReason.STOP_ID, 0, 0)


def test_stop_id_before_the_last_token(device):
    assert stop(device, [5, 2, 6]) == (2, StopReason.STOP_ID, 0, 0)


@pytest.mark.parametrize(("new", "string"), [([8, 9, 1, 1, 1, 1], "89"), ([5, 6, 7, 8], "56")])
def test_stop_string_early_in_a_long_step(device, new, string):
    assert stop(device, new, [string]) == (2, StopReason.STOP_STRING, 0, 0)


def test_stop_string_inside_accepted_drafts(device):
    vocab = [b" fox", b" jumps", b"", b" overly", b" the"]
    assert stop(device, [0, 1, 3, 4], [" over"], vocab=vocab) == (3, StopReason.STOP_STRING, 0, 2)


def test_stop_string_begins_in_the_output_but_not_in_the_prompt(device):
    assert stop(device, [6], ["56"], output=[5]) == (1, StopReason.STOP_STRING, 0, 0)
    assert stop(device, [6], ["56"], prompt=[5]) == (1, StopReason.NONE, -1, 0)


def test_earliest_end_wins_then_list_order(device):
    assert stop(device, [0], ["abc", "b", "ab"], vocab=[b"abc"]) == (1, StopReason.STOP_STRING, 1, 1)


def test_length_limit_holds_below_min_tokens(device):
    assert stop(device, [5], output=[4], min_tokens=4, max_tokens=2) == (1, StopReason.LENGTH, -1, 0)
    assert stop(device, [5], output=[4, 4], min_tokens=4, max_tokens=2) == (0, StopReason.LENGTH, -1, 0)


def beams(device, logprobs, beam_scores, stop_ids, **options):
    """(parent, token) of the candidates that go on, and of those that end."""
    args = {"num_generated": [2], "min_tokens": [0], "max_tokens": [9], "stop_ids": [stop_ids], **options}
    _, [parents], [tokens], *_ = call("beam_candidates", device, logprobs=logprobs, beam_scores=[beam_scores], **args)
    pairs, width = list(zip(parents, tokens, strict=True)), len(beam_scores)
    return [[pair for pair in half if pair[0] >= 0] for half in (pairs[:width], pairs[width:])]


def test_stop_string_ends_only_the_beam_that_spells_it(device):
    row = [-INF] * 6 + [-1.0, -INF, -5.0]
    history = {"tokens": [[4, 5], [4, 7]], "lengths": [2, 2], **strings([["56"]], DIGITS)}
    assert beams(device, [row, row], [0.0, -0.5], [-1], **history) == [[(1, 6), (0, 8)], [(0, 6)]]


def test_enough_beams_live_when_the_best_candidates_are_all_stop_ids(device):
    row = [-1.0, -2.0, -3.0]
    assert beams(device, [row, row], [0.0, -0.5], [0, 1]) == [[(0, 2), (1, 2)], [(0, 0), (1, 0)]]


def test_enough_beams_live_when_nearly_every_token_spells_a_stop_string(device):
    row = [-float(token) for token in range(40)]
    history = {"tokens": [[39, 39]] * 2, "lengths": [2, 2], **strings([[" "]], [b" a"] * 39 + [b"b"])}
    assert beams(device, [row, row], [0.0, -0.5], [-1], **history) == [[(0, 39), (1, 39)], [(0, 0), (1, 0)]]
