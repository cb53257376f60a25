import math

from torch import Tensor

from torch_specops.reference.batch import filled, fp32, row_status
from torch_specops.reference.check_stop import check_stop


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
) -> tuple[Tensor, ...]:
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
    stop_rules = {name: value for name, value in locals().items() if name not in ("logprobs", "beam_scores")}
    batch, width = beam_scores.shape
    results = [filled(logprobs, (batch, 2 * width), pad) for pad in (-math.inf, -1, -1, 0, -1, 0)]
    status = filled(logprobs, (batch,), 0)

    def stop_of(request: int, beam: int, token: int) -> list[int]:
        slots, param_slots = (filled(logprobs, (1,), index) for index in (request * width + beam, request))
        new_tokens, num_new = filled(logprobs, (1, 1), token), filled(logprobs, (1,), 1)
        _, *stop = check_stop(new_tokens, num_new, slots=slots, param_slots=param_slots, **stop_rules)
        return [int(value) for value in stop]

    for request in range(batch):
        room = int(max_tokens[request]) - int(num_generated[request])
        candidates = [
            (fp32(score + logprob), beam, token)
            for beam, score in enumerate(beam_scores[request].tolist())
            if math.isfinite(score) and room > 0
            for token, logprob in enumerate(logprobs[request * width + beam].tolist())
        ]
        status[request] = row_status([score for score, _, _ in candidates]) if candidates else 0
        if status[request] != 0:
            continue
        live, ended = 0, 0
        for rank, (score, beam, token) in enumerate(sorted(candidates, key=lambda candidate: -candidate[0])):
            if score == -math.inf or live == width or (room == 1 and rank == width):
                break
            stop = stop_of(request, beam, token)
            if stop[0] == 0:
                column, live = live, live + 1
            elif rank < width:
                column, ended = width + ended, ended + 1
            else:
                continue
            for result, value in zip(results, (score, beam, token, *stop), strict=True):
                result[request, column] = value
    return (*results, status)
