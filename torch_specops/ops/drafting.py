"""Ops that propose drafts, and lay a tree of them out for the model."""

from typing import NamedTuple

import torch
from torch import Tensor

import torch_specops.reference as reference
from torch_specops.limits import MAX_DRAFTS, MAX_INT32, MAX_INT64, MAX_N, MAX_VOCAB
from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes, example, require_range, require_size, require_together
from torch_specops.ops._declare import op


class Proposal(NamedTuple):
    drafts: Tensor
    num_drafts: Tensor


def _proposal(args: Args, size: Sizes) -> dict[str, Output]:
    require_range("min_n", args["min_n"], 1, MAX_N)
    require_range("max_n", args["max_n"], example(args["min_n"]) or 1, MAX_N)
    require_range("k", args["k"], 0, MAX_DRAFTS)
    require_range("max_len", args["max_len"], 0, MAX_INT64)
    require_range("drafts_per_match", args["drafts_per_match"], 0, MAX_DRAFTS)
    return {"drafts": Output((size["B"], args["k"])), "num_drafts": Output((size["B"],))}


ngram_propose = op(reference.ngram_propose, _proposal, returns=Proposal)


class Children(NamedTuple):
    children: Tensor
    child_logprobs: Tensor


def _children(args: Args, size: Sizes) -> dict[str, Output]:
    require_range("num_children", args["num_children"], 1, MAX_DRAFTS)
    if args["with_distribution"] and (example(args["num_children"]) or 1) > 1:
        raise ValueError("with_distribution is for chains, so num_children must be 1; a tree needs no distribution")
    require_together(args, "vocab_ids", "target_vocab")
    if args["target_vocab"] is not None:
        require_range("target_vocab", args["target_vocab"], 1, MAX_VOCAB)
    if args["logit_error"] is not None:
        require_range("logit_error", args["logit_error"], 0.01, 100)
        if args["with_distribution"]:
            raise ValueError("logit_error is for the target's noise, which with_distribution does not use")
    shape = size["R"], args["num_children"]
    return {"children": Output(shape), "child_logprobs": Output(shape, torch.float32)}


sample_drafts = op(reference.sample_drafts, _children, returns=Children, differentiates=["logits"])


class SelectedDrafts(NamedTuple):
    drafts: Tensor
    parents: Tensor
    sources: Tensor


def _selected(args: Args, size: Sizes) -> dict[str, Output]:
    require_range("k", args["k"], 0, MAX_DRAFTS)
    require_range("the batch size times k", size["B"] * args["k"], 0, MAX_INT32 // 2)
    if args["budget"] is not None:
        require_size("budget", args["budget"], 1, "one count for the whole batch")
    return dict.fromkeys(("kept_drafts", "kept_parents", "sources"), Output((size["B"], args["k"])))


select_drafts = op(reference.select_drafts, _selected, returns=SelectedDrafts)


class TreeLayout(NamedTuple):
    depths: Tensor
    mask: Tensor


def _layout(args: Args, size: Sizes) -> dict[str, Output]:
    batch, rows = size["B"], size["K"] + 1
    return {"depths": Output((batch, rows)), "mask": Output((batch, rows, rows), torch.bool)}


tree_layout = op(reference.tree_layout, _layout, returns=TreeLayout)
