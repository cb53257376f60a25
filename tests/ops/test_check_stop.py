import pytest
import torch

from tests.mutants.declare import mutant
from tests.ops.calls import BIG, DIGITS, HISTORY, NEW, STOP_RULES, call, strings
from torch_specops import StopReason

VALID = {**NEW, **STOP_RULES, **HISTORY, "num_stop_ids": [1, 2], "param_slots": [1, 0]}
LAUNCHES = {"gpu": 1, "npu": 1}
WRONG = [("num_generated", [4, 1]), ("num_generated", [BIG - 1, BIG - 1])]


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


def _only_on_last_token(call, reason, **rule_off):
    right, blind = call.run(), call.run(**rule_off)
    missed = (right[1] == reason) & (right[0] < call.num_new)
    return [torch.where(missed, without, with_rule) for with_rule, without in zip(right, blind, strict=True)]


@mutant("check_stop", "any_chunking")
def stop_string_inside_drafts(call):
    """A stop string is looked for only at the step's last token."""
    return _only_on_last_token(call, StopReason.STOP_STRING, stop_bytes=None)


@mutant("check_stop", "whole_engine")
def stop_id_inside_drafts(call):
    """Only the step's last token is compared with the stop ids."""
    return _only_on_last_token(call, StopReason.STOP_ID, stop_ids=call.stop_ids[:, :0])


@mutant("check_stop")
def length_before_stops(call):
    """A step that crosses `max_tokens` ends by length, even if a stop comes first."""
    by_length = call.run(stop_ids=call.stop_ids[:, :0], stop_bytes=None)
    crossed = by_length[1] == StopReason.LENGTH
    return [torch.where(crossed, length, right) for right, length in zip(call.run(), by_length, strict=True)]


@mutant("check_stop")
def ids_kept_past_stop_string(call):
    """The text is cut at a stop string, but the token ids are not."""
    num_kept, reason, *details = call.run()
    return torch.where(reason == StopReason.STOP_STRING, call.num_new.int(), num_kept), reason, *details


@mutant("check_stop", "any_chunking")
def stop_string_split_by_step(call):
    """A stop string that began in an earlier step is missed."""
    return call.run(tokens=None if call.tokens is None else torch.full_like(call.tokens, -1))


@mutant("check_stop")
def stop_string_in_prompt(call):
    """A stop string may begin in the prompt."""
    if call.lengths is None:
        return call.run()
    results = call.run()
    for request in range(len(call.num_new)):
        slot, p = (request if slots is None else int(slots[request]) for slots in (call.slots, call.param_slots))
        if min(slot, p) >= 0:
            shift = call.lengths[slot] - call.num_generated[p]
            limits = {
                name: getattr(call, name).long() + shift for name in ("num_generated", "min_tokens", "max_tokens")
            }
            alone = {"new_tokens": call.new_tokens[[request]], "num_new": call.num_new[[request]]}
            own = call.run(**limits, **alone, slots=torch.tensor([slot]), param_slots=torch.tensor([p]))
            for result, value in zip(results, own, strict=True):
                result[request] = value[0]
    return results


@mutant("check_stop")
def min_tokens_hides_length_limit(call):
    """Below `min_tokens` the length limit is not checked."""
    return call.run(max_tokens=torch.maximum(call.max_tokens, call.min_tokens))
