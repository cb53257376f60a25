"""Fusing the step changes what the separate ops give"""

from unittest import mock

import torch

from tests.faults.catalogue import fault
from torch_specops import reference
from torch_specops.reference import decode_step


def _watched(op):
    return mock.patch.object(decode_step, op, wraps=getattr(reference, op))


@fault("decode_step_", "inputs_unchanged")
def step_writes_the_logits(call):
    """The controls are applied to the caller's logits."""
    with _watched("apply_top_k_top_p_") as cut:
        results = call.run()
    call.logits.copy_(cut.call_args.args[0])
    return results


@fault("decode_step_", "whole_engine")
def logprobs_of_edited_logits(call):
    """Tokens are scored after the controls."""

    def score(raw, *positional, **keywords):
        return reference.token_logprobs(cut.call_args.args[0], *positional, **keywords)

    with _watched("apply_top_k_top_p_") as cut, mock.patch.object(decode_step, "token_logprobs", score):
        return call.run()


@fault("decode_step_")
def bias_after_penalties(call):
    """The bias is added after the penalties, so the repetition penalty does not scale it."""

    def penalise(*positional, **keywords):
        reference.apply_penalties_(*positional, **keywords)
        for put_off in bias.call_args_list:
            reference.apply_logit_bias_(*put_off.args, **put_off.kwargs)

    with mock.patch.multiple(decode_step, apply_penalties_=penalise, apply_logit_bias_=(bias := mock.Mock())):
        return call.run()


@fault("decode_step_", "step_equals_separate_ops")
def tokens_past_the_stop_left(call):
    """`new_tokens` still holds what was accepted after the stop."""
    with _watched("check_stop") as stop:
        _, *results = call.run()
    return stop.call_args.args[0], *results


@fault("decode_step_")
def lowest_float_taken_for_open(call):
    """A token at `finfo.min` counts as open, so `min_tokens` bans the stop ids that a finished grammar left."""

    def ban(logits, *positional, **keywords):
        lowest = torch.finfo(torch.bfloat16).min
        logits[logits.isfinite() & (logits <= lowest)] = lowest / 2
        reference.apply_min_tokens_(logits, *positional, **keywords)

    with mock.patch.object(decode_step, "apply_min_tokens_", ban):
        return call.run()


@fault("decode_step_", "equals_fp32_copy")
def penalties_rounded_to_the_dtype(call):
    """A penalised logit is rounded to the logits' dtype, which loses a small penalty."""

    def penalise(logits, **keywords):
        reference.apply_penalties_(logits, **keywords)
        logits.copy_(logits.to(call.logits.dtype))

    with mock.patch.object(decode_step, "apply_penalties_", penalise):
        return call.run()
