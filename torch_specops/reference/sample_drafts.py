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
    vocab_ids: Tensor | None = None,
    target_vocab: int | None = None,
    logit_error: float | None = None,
) -> tuple[Tensor, Tensor]:
    logits = spread(logits, vocab_ids, target_vocab)
    shape = len(logits), num_children
    children, logprobs = filled(logits, shape, -1), filled(logits, shape, -math.inf)
    for request in range(len(seq_lens)):
        p = slot_of(param_slots, request)
        for row in sampling_rows(cu_rows, None, request) if p >= 0 else ():
            values, depth = logits[row].tolist(), int(depths[row])
            if depth < 0 or row_status(values) != 0:
                continue
            top, greedy = max(values), parameter(temperature, p) < GREEDY_BELOW
            divisor = 1.0 if greedy else parameter(temperature, p)
            x = [(value - top) / divisor for value in values]
            noise, stream = noise_of(int(seeds[p]), int(seq_lens[request]), depth, with_distribution)
            scores = values if greedy else noise.scores(x, stream)
            allowed = [token for token, score in enumerate(scores) if score > -math.inf]
            best = heapq.nlargest(num_children + 1, allowed, key=scores.__getitem__)
            if logit_error is not None:
                x = [(score - scores[best[0]]) * divisor / logit_error for score in scores]
            rivals = x if logit_error is None else [x[token] for token in best + best[num_children:] * num_children]
            log_total = logsumexp(rivals)
            for place, token in enumerate(best[:num_children]):
                children[row, place] = token
                store(logprobs, row, place, x[token] - log_total)
    return children, logprobs


def spread(logits: Tensor, vocab_ids: Tensor | None, target_vocab: int | None) -> Tensor:
    """A compact vocabulary's logits at the target's ids."""
    if vocab_ids is None or target_vocab is None:
        return logits
    return logits.new_full((len(logits), target_vocab), -math.inf).index_copy(1, vocab_ids.long(), logits)


def noise_of(seed: int, length: int, depth: int, with_distribution: bool) -> tuple[Noise, int]:
    """The noise and the stream of a node's children.

    The next step may draft the same position again, at a smaller depth. A draft that is tested against its
    distribution must not repeat the noise of one that was discarded, so there the depth is part of the key.
    """
    return (Noise(seed ^ depth << 32, length + depth), 5) if with_distribution else (Noise(seed, length + depth), 0)
