"""The whole step between two forward passes, with its arguments in groups. Each field is the op's argument of that
name, and means what it means in the separate op that its group names.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_specops.exporting import exportable
from torch_specops.ops import decode_step as flat
from torch_specops.ops.decode_step import Decoded


@exportable
class History(NamedTuple):
    """As in `apply_penalties_`. `tokens` and `lengths` are extended in place, as by `append_tokens_`."""

    tokens: Tensor
    lengths: Tensor
    prompt_lengths: Tensor
    slots: Tensor | None = None


@exportable
class Sampling(NamedTuple):
    """As in `verify_drafts` and `apply_top_k_top_p_`."""

    temperature: Tensor
    seeds: Tensor
    top_k: Tensor | None = None
    top_p: Tensor | None = None
    min_p: Tensor | None = None


@exportable
class Stops(NamedTuple):
    """As in `check_stop` and `apply_min_tokens_`. For stop strings, add `*pack_stop_strings(...), *pack_vocab(...)`."""

    min_tokens: Tensor
    max_tokens: Tensor
    stop_ids: Tensor
    stop_bytes: Tensor | None = None
    stop_lengths: Tensor | None = None
    vocab_bytes: Tensor | None = None
    vocab_offsets: Tensor | None = None
    num_stop_ids: Tensor | None = None


@exportable
class Controls(NamedTuple):
    """The logits processors, in the order in which they act."""

    bias_ids: Tensor | None = None
    """With the next two: `token_ids`, `bias` and `num_ids` of `apply_logit_bias_`."""
    bias: Tensor | None = None
    num_bias_ids: Tensor | None = None
    repetition: Tensor | None = None
    """With the next two: as in `apply_penalties_`."""
    frequency: Tensor | None = None
    presence: Tensor | None = None
    word_tokens: Tensor | None = None
    """With the next two: as in `apply_bad_words_`."""
    word_offsets: Tensor | None = None
    num_words: Tensor | None = None
    word_starts: Tensor | None = None
    """[S] where in each history a bad word may begin. Default: `prompt_lengths`."""
    allowed_ids: Tensor | None = None
    """With the next: `token_ids` and `num_ids` of `apply_allowed_tokens_`."""
    num_allowed_ids: Tensor | None = None
    bitmask: Tensor | None = None
    """With the next: as in `apply_grammar_bitmask_`."""
    mask_starts: Tensor | None = None
    thinking_budget: Tensor | None = None
    """With the next four: as in `apply_thinking_budget_`."""
    turn_starts: Tensor | None = None
    start_marker: Tensor | None = None
    end_marker: Tensor | None = None
    forced_ending: Tensor | None = None


def decode_step_(
    logits: Tensor,
    cu_rows: Tensor,
    drafts: Tensor,
    history: History,
    sampling: Sampling,
    stops: Stops,
    controls: Controls | None = None,
    *,
    parents: Tensor | None = None,
    mask_rows: Tensor | None = None,
    top_n: int | None = None,
    processed_logprobs: bool = False,
    num_acceptable: Tensor | None = None,
    draft_probs: Tensor | None = None,
    draft_logits: Tensor | None = None,
    block: bool = False,
    num_prompt_rows: Tensor | None = None,
    param_slots: Tensor | None = None,
    flat_drafts: bool = False,
    k: int | None = None,
    ended: Tensor | None = None,
) -> Decoded:
    """Constrain the logits, verify the drafts, stop, score and append, in one op that never writes the logits.

    The results are those of the separate ops, from `apply_logit_bias_` to `append_tokens_`, on an fp32 copy of the
    logits, in which fp16's `finfo.min` is still a mask. A request has generated `lengths - prompt_lengths` tokens, and
    its first row draws the noise of position `lengths`. A request with a negative slot of either kind keeps nothing.

    Args:
        logits: [R, V], only read.
        cu_rows: [B+1] each request's first row. A request has at most K+1 sampling rows.
        drafts: [B, K], padded with negative ids.
        history: the token histories, extended in place.
        sampling: temperatures, seeds, top-k, top-p and min-p.
        stops: what ends a request.
        controls: biases, penalties, bans and thinking budgets. One that is None costs nothing.
        parents: [B, K] makes the drafts a tree, as in `verify_tree`.
        mask_rows: [B, K+1] each sampling row's row of `controls.bitmask`, in place of `controls.mask_starts`.
        top_n: asks for the logprobs of the raw logits, with this many of each row's likeliest tokens.
        processed_logprobs: with `top_n`, score the distribution that was sampled from instead: after every logits
            processor, the temperature and the filters. A greedy request is scored unfiltered, at temperature 1.
        num_acceptable: [B] the most drafts to accept, for a chain whose grammar masks lag behind its drafts. A tree
            under `mask_starts` takes its drafts from `grammar_prune_drafts` instead.
        draft_probs: [B, K, V] as in `verify_drafts`; not with `parents`.
        draft_logits: [P, K, V] likewise.
        block: block verification of drafts that have one of those two, as in `verify_drafts`.
        num_prompt_rows: [B] leading rows that are not sampled.
        param_slots: [B] each request's row in the [P] tensors. Default: row b.
        flat_drafts: `drafts` and `parents` are [R], with draft j on sampling row j+1.
        k: K, with `flat_drafts`.
        ended: [S] written in place: 0 while a request runs, then its `StopReason`, or minus its `Status`. An ended
            request keeps nothing, and reports that reason or status again, until its entry is set to 0.

    Returns:
        new_tokens: [B, K+1] int32, -1 from `num_kept` on.
        num_kept, reason, stop_index, overshoot: [B] int32, as from `check_stop`.
        status: [B] int32, as from `verify_drafts`. If `reason` is set, the flagged row lies past the request's end.
        path: [B, K+1] int32, the sampling row that gave each kept token, then -1: the cache entries to keep.
        token_logprobs, ranks, top_ids, top_logprobs: as from `token_logprobs`; without `top_n` they have no columns.

    Example:
        >>> t, logits = torch.tensor, torch.eye(4)[[2, 3, 1]]
        >>> history = History(t([[1, 0, 0, 0]]), lengths=t([1]), prompt_lengths=t([1]))
        >>> greedy, stops = Sampling(t([0.0]), seeds=t([7])), Stops(t([0]), max_tokens=t([9]), stop_ids=t([[3]]))
        >>> step = decode_step_(logits, t([0, 3]), t([[2, 3]]), history, greedy, stops)
        >>> step.new_tokens.tolist(), StopReason(step.reason.item()).name, history.tokens.tolist()
        ([[2, 3, -1]], 'STOP_ID', [[1, 2, 3, 0]])
    """
    return unless_ended(
        flat.decode_step_,
        ended,
        logits=logits,
        cu_rows=cu_rows,
        drafts=drafts,
        **history._asdict(),
        **sampling._asdict(),
        **stops._asdict(),
        **({} if controls is None else controls._asdict()),
        parents=parents,
        mask_rows=mask_rows,
        top_n=top_n,
        processed_logprobs=processed_logprobs,
        num_acceptable=num_acceptable,
        draft_probs=draft_probs,
        draft_logits=draft_logits,
        block=block,
        num_prompt_rows=num_prompt_rows,
        param_slots=param_slots,
        flat_drafts=flat_drafts,
        k=k,
    )


def unless_ended(step: Callable[..., Decoded], ended: Tensor | None, **args: Any) -> Decoded:
    """Run a flat step in which the requests that have ended are padding, and record those that end in it."""
    if ended is None:
        return step(**args)
    is_ints = isinstance(ended, Tensor) and ended.dtype in (torch.int32, torch.int64)
    if not is_ints or ended.shape != args["lengths"].shape:
        raise ValueError("specops.decode_step_: ended must be an int32 or int64 tensor with the shape of lengths")
    # Without slots, the op refuses a batch that is not as long as the histories.
    if ended.shape[0] == 0 or (args["slots"] is None and args["cu_rows"].shape[0] != ended.shape[0] + 1):
        return step(**args)
    slots = torch.arange(ended.shape[0], device=ended.device) if args["slots"] is None else args["slots"]
    # The op refuses a slot that is out of range.
    rows = slots.clamp(0, ended.shape[0] - 1).long()
    before = ended[rows].where(slots == rows, 0).int()
    done = step(**args | {"slots": slots.where(before == 0, -1)})
    ended.index_add_(0, rows, done.reason.where(done.reason != 0, -done.status).to(ended.dtype))
    return done._replace(reason=done.reason + before.clamp(min=0), status=done.status - before.clamp(max=0))
