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
    """Draft the tokens that followed an earlier occurrence of the history's last n tokens.

    Uses the largest n in [min_n, max_n] that has an earlier occurrence, which may overlap the last n tokens.

    Args:
        tokens: [S, L] histories, only read. Append the step's tokens first.
        lengths: [S].
        min_n: the shortest match, at least 1.
        max_n: the longest match, at most 1024.
        k: the most drafts for a request, at most 1024.
        slots: [B] each request's history slot; negative gives no drafts. Default: slot b.
        max_drafts: [B] a further limit for each request; 0 or less skips its search.
        max_len: the model's length limit. Drafts leave room under it for the token that verification adds.
        latest: take the latest occurrence, not the earliest.
        drafts_per_match: draft at most `floor(drafts_per_match * n)` tokens, multiplied in fp32.
        periodic: when the copy reaches the end of the history, repeat it instead of stopping.

    Returns:
        drafts: [B, k] int32, padded with -1.
        num_drafts: [B] int32.

    Example:
        >>> tokens, lengths = torch.tensor([[1, 2, 3, 1, 2, 0]]), torch.tensor([5])
        >>> ngram_propose(tokens, lengths, 1, 4, 4).drafts.tolist()
        [[3, 1, 2, -1]]
        >>> ngram_propose(tokens, lengths, 1, 4, 4, periodic=True).drafts.tolist()
        [[3, 1, 2, 3]]
    """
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
