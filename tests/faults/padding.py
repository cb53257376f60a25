"""Padding, NaN or an empty row taken for data"""

import torch

from tests.faults.catalogue import fault


@fault("verify_drafts")
def placeholder_becomes_token_zero(call):
    """A -1 draft is clamped to token 0 and verified."""
    return call.run(drafts=call.drafts.clamp(min=0))


@fault("apply_min_tokens_")
def negative_stop_id_wraps(call):
    """Stop id -1 bans the last token."""
    call.run(stop_ids=call.stop_ids.masked_fill(call.stop_ids == -1, call.logits.shape[1] - 1))


@fault("apply_allowed_tokens_", "padding_ignored")
def ids_read_past_count(call):
    """Allowed ids past `num_ids` are read."""
    call.run(num_ids=None)


@fault("append_tokens_")
def padding_request_writes(call):
    """A padding request writes a token into the last slot."""
    call.run()
    if call.slots is not None and (call.slots < 0).any() and call.new_tokens.numel():
        call.tokens[-1, 0] = call.new_tokens[call.slots < 0][0, 0].int()


@fault("verify_drafts")
def nan_row_emits_token(call):
    """A row with NaN yields an ordinary token and no flag."""
    return call.run(logits=call.logits.masked_fill(call.logits.isnan(), 0.0))


@fault("verify_drafts")
def banned_row_emits_token(call):
    """A row that is all -inf yields an ordinary token and no flag."""
    return call.run(logits=call.logits.masked_fill((call.logits == -torch.inf).all(1, keepdim=True), 0.0))


@fault("token_logprobs")
def banned_tokens_listed(call):
    """Tokens at -inf are listed among the likeliest."""
    logprobs, ranks, top_ids, top_logprobs = call.run()
    listed = call.run(logits=call.logits.float().clamp(min=-3e38))[2]
    return logprobs, ranks, torch.where(ranks[..., None] > 0, listed, top_ids), top_logprobs
