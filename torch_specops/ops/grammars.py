"""Ops that make a grammar's masks, and keep the drafts to the rows whose masks are real."""

import torch

import torch_specops.reference as reference
from torch_specops.limits import MAX_INT32, MAX_VOCAB
from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes, require_range, require_together
from torch_specops.ops._declare import op
from torch_specops.ops._specs import ints


def _masks(args: Args, size: Sizes) -> dict[str, Output]:
    require_range("the number of tokens in vocab_offsets", size["T"], 0, MAX_VOCAB)
    return {"bitmask": Output((size["states"], (size["T"] + 31) // 32))}


automaton_masks = op(reference.automaton_masks, _masks, returns="bitmask", stop_ids=ints("ids"))


def _row_states(args: Args, size: Sizes) -> dict[str, Output]:
    require_together(args, "marker", "marker_edges")
    return {"row_states": Output((size["B"], size["K"] + 1))}


follow_automaton = op(reference.follow_automaton, _row_states, returns="row_states")


def _num_acceptable(args: Args, size: Sizes) -> dict[str, Output]:
    return {"num_acceptable": Output((size["B"],))}


grammar_reject_drafts = op(reference.grammar_reject_drafts, _num_acceptable, returns="num_acceptable")


def _pruned(args: Args, size: Sizes) -> dict[str, Output]:
    return {"pruned": Output((size["B"], size["K"]))}


grammar_prune_drafts = op(reference.grammar_prune_drafts, _pruned, returns="pruned")


def _invalid(args: Args, size: Sizes) -> dict[str, Output]:
    require_range("num_rows", args["num_rows"], 0, MAX_INT32)
    return {"invalid": Output((args["num_rows"],), torch.bool)}


grammar_invalid_drafts = op(reference.grammar_invalid_drafts, _invalid)
