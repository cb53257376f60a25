import heapq
import math

from torch import Tensor

from torch_specops.limits import GREEDY_BELOW
from torch_specops.reference.batch import (
    filled,
    logsumexp,
    parameter,
    row_status,
    sampling_rows,
    slot_of,
    store,
)
from torch_specops.reference.noise import Noise


def sample_drafts(
    logits: Tensor,
    cu_rows: Tensor,
    depths: Tensor,
    temperature: Tensor,
    seeds: Tensor,
    seq_lens: Tensor,
    *,
    num_children: int = 1,
    with_distribution: bool = False,
    param_slots: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    shape = len(logits), num_children
    children, logprobs = filled(logits, shape, -1), filled(logits, shape, -math.inf)
    for request in range(len(seq_lens)):
        p = slot_of(param_slots, request)
        for row in sampling_rows(cu_rows, None, request) if p >= 0 else ():
            values, depth = logits[row].tolist(), int(depths[row])
            if depth < 0 or row_status(values) != 0:
                continue
            top, greedy = max(values), parameter(temperature, p) < GREEDY_BELOW
            x = [(value - top) / (1.0 if greedy else parameter(temperature, p)) for value in values]
            noise, stream = noise_of(int(seeds[p]), int(seq_lens[request]), depth, with_distribution)
            scores, log_total = values if greedy else noise.scores(x, stream), logsumexp(x)
            allowed = [token for token, score in enumerate(scores) if score > -math.inf]
            for place, token in enumerate(heapq.nlargest(num_children, allowed, key=scores.__getitem__)):
                children[row, place] = token
                store(logprobs, row, place, x[token] - log_total)
    return children, logprobs


def noise_of(seed: int, length: int, depth: int, with_distribution: bool) -> tuple[Noise, int]:
    """The noise and the stream of a node's children.

    The next step may draft the same position again, at a smaller depth. A draft that is tested against its
    distribution must not repeat the noise of one that was discarded, so there the depth is part of the key.
    """
    return (Noise(seed ^ depth << 32, length + depth), 5) if with_distribution else (Noise(seed, length + depth), 0)
