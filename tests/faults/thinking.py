"""Thinking ends too late, too early, or not as it was asked to"""

from unittest import mock

import torch

from tests.faults.catalogue import fault
from torch_specops.reference import apply_thinking_budget as rule
from torch_specops.reference.apply_thinking_budget import end_of_first, forced_token


def _with_rule(call, faulty):
    with mock.patch.object(rule, "forced_token", faulty):
        return call.run()


@fault("apply_thinking_budget_")
def budget_counted_from_last_start(call):
    """A model that repeats the start marker gets a new budget."""

    def faulty(turn, budget, start, end, ending):
        last = max((at for at in range(len(turn)) if start and turn[at : at + len(start)] == start), default=0)
        return forced_token(turn[last:], budget, start, end, ending)

    return _with_rule(call, faulty)


@fault("apply_thinking_budget_")
def ending_dropped_at_end_marker(call):
    """What a forced ending holds after the end marker is never forced."""

    def faulty(turn, budget, start, end, ending):
        return forced_token(turn, budget, start, end, ending[: end_of_first(ending, end, 0)])

    return _with_rule(call, faulty)


@fault("apply_thinking_budget_")
def ending_forced_after_own_end(call):
    """A model that ended its thinking within the budget still gets the rest of the forced ending."""

    def faulty(turn, budget, start, end, ending):
        spent = len(turn) - (end_of_first(turn, start, 0) or 0) >= budget
        return forced_token(turn, 0 if spent else budget, start, end, ending)

    return _with_rule(call, faulty)


@fault("apply_thinking_budget_")
def earlier_turns_thinking_counted(call):
    """The markers of earlier turns are taken for this one's."""
    return call.run(turn_starts=torch.zeros_like(call.turn_starts))


@fault("apply_thinking_budget_", "row_equals_plain_step")
def drafted_end_marker_missed(call):
    """Drafts count towards the budget, but markers among them are not seen."""
    return call.run(drafts=call.drafts.where(call.drafts < 0, call.logits.shape[1]))


@fault("decode_step_")
def bans_outrank_the_budget(call):
    """A forced token that the grammar or a list bans stays banned, so the request dies."""

    def force(logits, **keywords):
        banned = logits == -torch.inf
        rule.apply_thinking_budget_(logits, **keywords)
        logits[banned] = -torch.inf

    with mock.patch("torch_specops.reference.decode_step.apply_thinking_budget_", force):
        return call.run()
