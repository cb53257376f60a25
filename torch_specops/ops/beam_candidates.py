from typing import NamedTuple

import torch
from torch import Tensor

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


@op(
    _outputs,
    differentiates=["logprobs", "beam_scores"],
    logprobs=floats("R V"),
    beam_scores=floats("B W"),
    tokens=ints("R L"),
    lengths=ints("R"),
)
def beam_candidates(
    logprobs: Tensor,
    beam_scores: Tensor,
    num_generated: Tensor,
    min_tokens: Tensor,
    max_tokens: Tensor,
    stop_ids: Tensor,
    *,
    stop_bytes: Tensor | None = None,
    stop_lengths: Tensor | None = None,
    vocab_bytes: Tensor | None = None,
    vocab_offsets: Tensor | None = None,
    tokens: Tensor | None = None,
    lengths: Tensor | None = None,
) -> BeamCandidates:
    """Choose each request's W best continuations that go on, and those among its W best overall that end.

    A candidate is a beam and a token, scored `beam_scores + logprobs` in fp32; -inf is no candidate. Ties go to the
    lower beam, then the lower token. Each is tested by `check_stop`'s rules while it is chosen, so W beams stay alive
    however many candidates stop. `beam_step` adds the pool of finished hypotheses.

    Args:
        logprobs: [B*W, V], beam w of request b on row `b * W + w`, with any bans already applied.
        beam_scores: [B, W], W at most 128. A beam whose score is not finite is dead, and nothing of it is read.
        num_generated: [B]. A request with no live beam, or already at `max_tokens`, has no candidates and status 0.
        min_tokens: [B].
        max_tokens: [B].
        stop_ids: [B, ids].
        stop_bytes: [B, N, bytes]. The six tensors from here to `lengths` are as in `check_stop`.
        stop_lengths: [B, N].
        vocab_bytes: uint8.
        vocab_offsets: [T+1].
        tokens: [B*W, L] each beam's history.
        lengths: [B*W].

    Returns:
        scores: [B, 2W] fp32. The first W columns go on and the last W end, each half best first, padded with -inf.
        parents: [B, 2W] int32 beams in 0..W-1, padded with -1.
        token_ids: [B, 2W] int32, padded with -1.
        reason: [B, 2W] int32 `StopReason`, padded with 0.
        stop_index: [B, 2W] int32, padded with -1.
        overshoot: [B, 2W] int32, padded with 0.
        status: [B] int32 `Status`: 1 if every score is -inf, 2 if any is NaN or +inf. Both leave only padding.

    Example:
        >>> logprobs = torch.tensor([[-1.0, -2.0, -3.0], [-1.0, -2.0, -3.0]])
        >>> zero, limit, eos = torch.tensor([0]), torch.tensor([9]), torch.tensor([[0]])
        >>> best = beam_candidates(logprobs, torch.tensor([[0.0, -1.5]]), zero, zero, limit, eos)
        >>> best.token_ids.tolist(), best.scores.tolist()
        ([[1, 2, 0, -1]], [[-2.0, -3.0, -1.0, -inf]])
    """
