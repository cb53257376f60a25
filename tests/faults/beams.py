"""Beam search with weaker stop rules"""

import torch

from tests.faults.catalogue import fault


@fault("beam_candidates")
def beams_ignore_stop_strings(call):
    """Stop strings never reach beam search."""
    return call.run(stop_bytes=None)


@fault("beam_candidates")
def beams_end_only_on_eos(call):
    """Only the first stop id ends a beam."""
    return call.run(stop_ids=call.stop_ids[:, :1])


@fault("beam_candidates")
def beams_ignore_min_tokens(call):
    """A stop string ends a beam before `min_tokens`."""
    return call.run(min_tokens=torch.zeros_like(call.min_tokens))


@fault("beam_candidates")
def too_few_live_beams(call):
    """Only the best 2W candidates are looked at, however many of them stop."""
    batch, width = call.beam_scores.shape
    vocab = call.logprobs.shape[1]
    live = call.beam_scores.isfinite().reshape(-1, 1)
    scores = torch.where(live, call.beam_scores.float().reshape(-1, 1) + call.logprobs.float(), -torch.inf)
    ranks = scores.reshape(batch, width * vocab).argsort(dim=1, descending=True, stable=True).argsort(dim=1)
    return call.run(logprobs=call.logprobs.masked_fill(ranks.reshape(batch * width, vocab) >= 2 * width, -torch.inf))


@fault("beam_candidates")
def beams_share_one_history(call):
    """Stop strings are matched against the history of the request's best beam."""
    if call.tokens is None:
        return call.run()
    batch, width = call.beam_scores.shape
    best = call.beam_scores.nan_to_num(-torch.inf, -torch.inf, -torch.inf).argmax(1)
    rows = (torch.arange(batch) * width + best).repeat_interleave(width)
    return call.run(tokens=call.tokens[rows], lengths=call.lengths[rows])
