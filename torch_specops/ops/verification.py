"""Ops that decide a step's tokens: which drafts or beams go on, and where a request stops."""

from typing import NamedTuple

import torch
from torch import Tensor

import torch_specops.reference as reference
from torch_specops.limits import MAX_BEAMS, MAX_DRAFTS
from torch_specops.ops._call import Output
from torch_specops.ops._checks import STOP_STRING_ARGUMENTS, Args, Sizes, require_range, require_size, require_together
from torch_specops.ops._declare import op
from torch_specops.ops._specs import ints


class Verified(NamedTuple):
    new_tokens: Tensor
    num_new: Tensor
    status: Tensor


def most_new_tokens(args: Args, size: Sizes) -> int:
    """K + 1, once the arguments that describe the drafts are known to agree."""
    distributions = [name for name in ("draft_probs", "draft_logits") if args.get(name) is not None]
    if len(distributions) > 1:
        raise ValueError("draft_probs and draft_logits say the same thing; pass one of them")
    if distributions and args.get("parents") is not None:
        raise ValueError(f"{distributions[0]} is for chains; a tree, given by parents, needs no distribution")
    if args.get("block") and not distributions:
        raise ValueError("block=True needs draft_probs or draft_logits; drafts without a distribution gain nothing")
    if args["flat_drafts"] != (args["k"] is not None):
        raise ValueError("k gives the number of draft slots with flat_drafts=True, and only then")
    slots: int = args["k"] if args["flat_drafts"] else size["K"]
    require_range("k", slots, 0, MAX_DRAFTS)
    if args.get("mask_rows") is not None:
        require_size("mask_rows", args["mask_rows"], slots + 1, "k + 1", dim=1)
    for name in distributions:
        require_size(name, args[name], slots, "k", dim=1)
    return slots + 1


def _verified(args: Args, size: Sizes) -> dict[str, Output]:
    each = Output((size["B"],))
    return {"new_tokens": Output((size["B"], most_new_tokens(args, size))), "num_new": each, "status": each}


verify_drafts = op(reference.verify_drafts, _verified, returns=Verified)


class VerifiedTree(NamedTuple):
    new_tokens: Tensor
    num_new: Tensor
    status: Tensor
    path: Tensor


def _verified_tree(args: Args, size: Sizes) -> dict[str, Output]:
    outputs = _verified(args, size)
    return outputs | {"path": outputs["new_tokens"]}


verify_tree = op(reference.verify_tree, _verified_tree, returns=VerifiedTree)


class StopCheck(NamedTuple):
    num_kept: Tensor
    reason: Tensor
    stop_index: Tensor
    overshoot: Tensor


def _stop_check(args: Args, size: Sizes) -> dict[str, Output]:
    require_together(args, *STOP_STRING_ARGUMENTS, "tokens", "lengths")
    return dict.fromkeys(StopCheck._fields, Output((size["B"],)))


check_stop = op(reference.check_stop, _stop_check, returns=StopCheck)


class BeamCandidates(NamedTuple):
    scores: Tensor
    parents: Tensor
    token_ids: Tensor
    reason: Tensor
    stop_index: Tensor
    overshoot: Tensor
    status: Tensor


def _candidates(args: Args, size: Sizes) -> dict[str, Output]:
    require_together(args, *STOP_STRING_ARGUMENTS, "tokens", "lengths")
    require_range("the width of beam_scores", size["W"], 1, MAX_BEAMS)
    require_size("logprobs", args["logprobs"], size["B"] * size["W"], "one row for each of beam_scores")
    shape = size["B"], 2 * size["W"]
    outputs = dict.fromkeys(BeamCandidates._fields, Output(shape))
    return outputs | {"scores": Output(shape, torch.float32), "status": Output((size["B"],))}


beam_candidates = op(
    reference.beam_candidates,
    _candidates,
    returns=BeamCandidates,
    differentiates=["logprobs", "beam_scores"],
    tokens=ints("R L"),
    lengths=ints("R"),
)
