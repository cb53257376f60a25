import math

from torch import Tensor

from torch_specops.reference.batch import filled, fp32, live_requests


def ngram_propose(
    tokens: Tensor,
    lengths: Tensor,
    min_n: int,
    max_n: int,
    k: int,
    *,
    slots: Tensor | None = None,
    max_drafts: Tensor | None = None,
    max_len: int | None = None,
    latest: bool = False,
    drafts_per_match: float | None = None,
    periodic: bool = False,
) -> tuple[Tensor, Tensor]:
    batch = len(lengths if slots is None else slots)
    drafts, num_drafts = filled(tokens, (batch, k), -1), filled(tokens, (batch,), 0)
    for request, slot in live_requests(batch, slots):
        history = tokens[slot, : int(lengths[slot])].tolist()
        n, following = _longest_match(history, min_n, max_n, latest)
        if not following:
            continue
        limits = [k] if periodic else [k, len(following)]
        if max_drafts is not None:
            limits.append(int(max_drafts[request]))
        if max_len is not None:
            limits.append(max_len - len(history) - 1)
        if drafts_per_match is not None:
            limits.append(math.floor(fp32(fp32(drafts_per_match) * n)))
        num_drafts[request] = count = max(min(limits), 0)
        for j in range(count):
            drafts[request, j] = following[j % len(following)]
    return drafts, num_drafts


def _longest_match(history: list[int], min_n: int, max_n: int, latest: bool) -> tuple[int, list[int]]:
    """The length of the match and the tokens after it."""
    for n in range(min(max_n, len(history) - 1), min_n - 1, -1):
        suffix = history[-n:]
        ends = [
            end for end in range(n, len(history)) if history[end - 1] == suffix[-1] and history[end - n : end] == suffix
        ]
        if ends:
            return n, history[ends[-1] if latest else ends[0] :]
    return 0, []
