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
