from torch import Tensor

from torch_specops.reference.batch import live_requests


def append_tokens_(
    tokens: Tensor, lengths: Tensor, new_tokens: Tensor, num_new: Tensor, *, slots: Tensor | None = None
) -> None:
    """Write each request's new tokens at the end of its history and advance its length, in one call.

    Overrunning L, naming a slot twice and a token id that does not fit int32 are wrong values.

    Args:
        tokens: [S, L] histories, written in place.
        lengths: [S] their lengths, advanced in place.
        new_tokens: [B, n]; only `new_tokens[b, :num_new[b]]` is read.
        num_new: [B].
        slots: [B] each request's history slot; negative skips the request. Default: slot b.

    Example:
        >>> tokens, lengths = torch.tensor([[1, 2, 0, 0]]), torch.tensor([2])
        >>> append_tokens_(tokens, lengths, torch.tensor([[7, -1]]), torch.tensor([1]))
        >>> tokens.tolist(), lengths.tolist()
        ([[1, 2, 7, 0]], [3])
    """
    for request, slot in live_requests(len(num_new), slots):
        for token in new_tokens[request, : int(num_new[request])].tolist():
            tokens[slot, int(lengths[slot])] = token
            lengths[slot] += 1
