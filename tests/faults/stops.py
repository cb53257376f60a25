"""Stops and limits written for one token a step"""

import torch

from tests.faults.catalogue import fault
from torch_specops import StopReason


def _only_on_last_token(call, reason, **rule_off):
    right, blind = call.run(), call.run(**rule_off)
    missed = (right[1] == reason) & (right[0] < call.num_new)
    return [torch.where(missed, without, with_rule) for with_rule, without in zip(right, blind, strict=True)]


@fault("check_stop", "any_chunking")
def stop_string_inside_drafts(call):
    """A stop string is looked for only at the step's last token."""
    return _only_on_last_token(call, StopReason.STOP_STRING, stop_bytes=None)


@fault("check_stop", "whole_engine")
def stop_id_inside_drafts(call):
    """Only the step's last token is compared with the stop ids."""
    return _only_on_last_token(call, StopReason.STOP_ID, stop_ids=call.stop_ids[:, :0])


@fault("check_stop")
def length_before_stops(call):
    """A step that crosses `max_tokens` ends by length, even if a stop comes first."""
    by_length = call.run(stop_ids=call.stop_ids[:, :0], stop_bytes=None)
    crossed = by_length[1] == StopReason.LENGTH
    return [torch.where(crossed, length, right) for right, length in zip(call.run(), by_length, strict=True)]


@fault("check_stop")
def ids_kept_past_stop_string(call):
    """The text is cut at a stop string, but the token ids are not."""
    num_kept, reason, *details = call.run()
    return torch.where(reason == StopReason.STOP_STRING, call.num_new.int(), num_kept), reason, *details


@fault("check_stop", "any_chunking")
def stop_string_split_by_step(call):
    """A stop string that began in an earlier step is missed."""
    return call.run(tokens=None if call.tokens is None else torch.full_like(call.tokens, -1))


@fault("check_stop")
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


@fault("check_stop")
def min_tokens_hides_length_limit(call):
    """Below `min_tokens` the length limit is not checked."""
    return call.run(max_tokens=torch.maximum(call.max_tokens, call.min_tokens))


@fault("ngram_propose")
def no_room_for_verified_token(call):
    """Drafts fill the model's length, leaving no room for the token that verification adds."""
    return call.run(max_len=None if call.max_len is None else call.max_len + 1)
