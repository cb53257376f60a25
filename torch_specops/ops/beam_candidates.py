from typing import NamedTuple

import torch
from torch import Tensor

import torch_specops.reference as reference
from torch_specops.limits import MAX_BEAMS
from torch_specops.ops._call import Output
from torch_specops.ops._checks import STOP_STRING_ARGUMENTS, Args, Sizes, require_range, require_size, require_together
from torch_specops.ops._declare import op
from torch_specops.ops._specs import floats, ints


class BeamCandidates(NamedTuple):
    scores: Tensor
    parents: Tensor
    token_ids: Tensor
    reason: Tensor
    stop_index: Tensor
    overshoot: Tensor
    status: Tensor


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    require_together(args, *STOP_STRING_ARGUMENTS, "tokens", "lengths")
    require_range("the width of beam_scores", size["W"], 1, MAX_BEAMS)
    require_size("logprobs", args["logprobs"], size["B"] * size["W"], "one row for each of beam_scores")
    shape = size["B"], 2 * size["W"]
    outputs = dict.fromkeys(BeamCandidates._fields, Output(shape))
    return outputs | {"scores": Output(shape, torch.float32), "status": Output((size["B"],))}


beam_candidates = op(
    reference.beam_candidates,
    _outputs,
    returns=BeamCandidates,
    differentiates=["logprobs", "beam_scores"],
    logprobs=floats("R V"),
    beam_scores=floats("B W"),
    tokens=ints("R L"),
    lengths=ints("R"),
)
