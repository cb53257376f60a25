"""The step, cut where ranks must talk. `torch_specops.distributed` puts the collectives between these four ops."""

import inspect
from typing import Any, NamedTuple

import torch
from torch import Tensor

import torch_specops.reference as reference
from torch_specops.limits import CANDIDATE_FIELDS, CANDIDATE_PIECES, DRAW_BLOCK, MAX_VOCAB
from torch_specops.ops._call import Output
from torch_specops.ops._checks import STOP_STRING_ARGUMENTS, Args, Sizes, example, require_range, require_size
from torch_specops.ops._declare import op
from torch_specops.ops._processors import CONTROLS, FILTERS
from torch_specops.ops._specs import Spec, floats, ints
from torch_specops.ops.decode_step import CONTROL_SPECS, Kept, decode_step_, kept_outputs, require_whole_controls
from torch_specops.ops.verification import most_new_tokens

_STEP = inspect.signature(decode_step_).parameters
_LAYOUT = ("parents", "slots", "param_slots", "num_prompt_rows", "flat_drafts", "k", "num_stop_ids")
_PROCESSORS = [name for name in _STEP if any(name in each.arguments() for each in (*CONTROLS, FILTERS))]
_REQUESTS = ("cu_rows", "drafts", "tokens", "lengths", "prompt_lengths")
_STOPS = ("min_tokens", "max_tokens", "stop_ids")
# The step's arguments that its first and its last stage take.
EDIT_ARGUMENTS = (*_REQUESTS, "temperature", "seeds", "min_tokens", "stop_ids", *_LAYOUT, *_PROCESSORS)
FINISH_ARGUMENTS = (*_REQUESTS, *_STOPS, *_LAYOUT, "num_acceptable", *STOP_STRING_ARGUMENTS)
_FP32_FOR_EACH_ROW = Spec((torch.float32,), floats("R").dims)


def _with_arguments(names: tuple[str, ...], function: Any) -> Any:
    """Puts these of the step's parameters after the first one, in place of `**step`."""
    signature = inspect.signature(function)
    first, *own, _ = signature.parameters.values()
    parameters = sorted([first, *(_STEP[name] for name in names), *own], key=lambda each: each.kind)
    function.__signature__ = signature.replace(parameters=parameters)
    return function


class Edited(NamedTuple):
    edited: Tensor
    rows: Tensor


def edited_copy(shard: Tensor, start: int, step: Args) -> Output:
    blocks = (start % DRAW_BLOCK + shard.shape[1] + DRAW_BLOCK - 1) // DRAW_BLOCK
    # With nothing to edit, bf16 is as good as its fp32 copy and half the size.
    unchanged = shard.dtype == torch.bfloat16 and not any(each.is_on(step) for each in CONTROLS)
    return Output((shard.shape[0], blocks * DRAW_BLOCK), torch.bfloat16 if unchanged else torch.float32)


def _edited(args: Args, size: Sizes) -> dict[str, Output]:
    require_whole_controls(args)
    most_new_tokens(args, size)
    start, width = args["vocab_start"], size["V"]
    require_range("vocab_size", args["vocab_size"], 1, MAX_VOCAB)
    require_range("vocab_start", start, 0, example(args["vocab_size"] - width))
    return {"edited": edited_copy(args["logits"], start, args), "rows": Output((size["R"], 3))}


edit_shard = op(
    _with_arguments(EDIT_ARGUMENTS, reference.edit_shard), _edited, returns=Edited, public=False, **CONTROL_SPECS
)


def _weights(args: Args, size: Sizes) -> dict[str, Output]:
    return {"weights": Output((size["R"], size["n"]), torch.float32)}


weigh_above = op(
    reference.weigh_above,
    _weights,
    public=False,
    bounds=Spec((torch.float32,), floats("R n").dims),
    top=_FP32_FOR_EACH_ROW,
    temperature=_FP32_FOR_EACH_ROW,
)


def _bids(args: Args, size: Sizes) -> dict[str, Output]:
    require_size("logits", args["logits"], size["V"] // DRAW_BLOCK * DRAW_BLOCK, "whole blocks", dim=1)
    require_range("first_block", args["first_block"], 0, (MAX_VOCAB - example(size["V"])) // DRAW_BLOCK)
    return {"bids": Output((size["R"], CANDIDATE_PIECES, CANDIDATE_FIELDS), torch.float32)}


draw_bids = op(
    reference.draw_bids,
    _bids,
    public=False,
    lowest=_FP32_FOR_EACH_ROW,
    temperature=_FP32_FOR_EACH_ROW,
    seeds=ints("R"),
    positions=ints("R"),
)


def _kept(args: Args, size: Sizes) -> dict[str, Output]:
    require_size("verdicts", args["verdicts"], 2, "a token and a status", dim=1)
    if not args["verdicts"].is_contiguous():
        raise ValueError("verdicts must be contiguous")
    return kept_outputs(args, size)


finish_shards_ = op(
    _with_arguments(FINISH_ARGUMENTS, reference.finish_shards_),
    _kept,
    returns=Kept,
    writes=["tokens", "lengths"],
    public=False,
    verdicts=Spec((torch.int32,), ints("R two").dims),
)
