from torch import Tensor

from torch_specops.reference.batch import filled, listed, live_requests


def check_stop(
    new_tokens: Tensor,
    num_new: Tensor,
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
    slots: Tensor | None = None,
    num_stop_ids: Tensor | None = None,
    param_slots: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Find the first new token that ends each request. Call it before `append_tokens_`.

    A token ends the request if it is a stop id; else if it is past `min_tokens` and a stop string ends inside its
    bytes (the earliest end wins, then list order); else if it reaches `max_tokens`. That token is kept. A request
    already at `max_tokens` keeps nothing. A stop string may begin in earlier output, never in the prompt.

    Args:
        new_tokens: [B, n].
        num_new: [B].
        num_generated: [P] tokens generated before this step, without the prompt.
        min_tokens: [P]. Stop ids ignore it: `apply_min_tokens_` bans those.
        max_tokens: [P], with the model's length limit folded in.
        stop_ids: [P, ids], padded with negative ids.
        stop_bytes: [P, N, bytes] uint8. The six tensors from here to `lengths` come together or not at all.
        stop_lengths: [P, N]; 0 is unused.
        vocab_bytes: uint8; token t is `vocab_bytes[vocab_offsets[t]:vocab_offsets[t + 1]]`.
        vocab_offsets: [T+1]. An id outside the table has no bytes.
        tokens: [S, L] histories.
        lengths: [S].
        slots: [B] each request's history slot; negative keeps nothing. Default: slot b.
        num_stop_ids: [P] how many columns of `stop_ids` count. Default: all.
        param_slots: [B] each request's row in the [P] tensors; negative keeps nothing. Default: row b.

    Returns:
        num_kept: [B] int32.
        reason: [B] int32 `StopReason`.
        stop_index: [B] int32, the stop id's first column or the string's index, else -1.
        overshoot: [B] int32, the bytes of the last kept token that follow the stop string.

    Example:
        >>> new_tokens, num_new = torch.tensor([[5, 2, 7]]), torch.tensor([3])
        >>> zero, stop_ids = torch.tensor([0]), torch.tensor([[2]])
        >>> stop = check_stop(new_tokens, num_new, zero, zero, torch.tensor([3]), stop_ids)
        >>> stop.num_kept.tolist(), StopReason(stop.reason.item()).name
        ([2], 'STOP_ID')
    """

    def text_of(token_ids: list[int]) -> bytes:
        if vocab_bytes is None or vocab_offsets is None:
            return b""
        known = (token for token in token_ids if 0 <= token < len(vocab_offsets) - 1)
        return b"".join(bytes(vocab_bytes[int(vocab_offsets[t]) : int(vocab_offsets[t + 1])].tolist()) for t in known)

    def walk(request: int, slot: int, p: int) -> tuple[int, int, int, int]:
        generated, ids = int(num_generated[p]), listed(stop_ids, num_stop_ids, p)
        if generated >= int(max_tokens[p]):
            return 0, 3, -1, 0
        strings, text = [], b""
        if stop_bytes is not None and stop_lengths is not None and tokens is not None and lengths is not None:
            strings = [bytes(stop_bytes[p, i, :size].tolist()) for i, size in enumerate(stop_lengths[p].tolist())]
            text = text_of(tokens[slot, int(lengths[slot]) - generated : int(lengths[slot])].tolist())
        for kept, token in enumerate(listed(new_tokens, num_new, request), 1):
            if token >= 0 and token in ids:
                return kept, 1, ids.index(token), 0
            before, text = len(text), text + text_of([token])
            if generated + kept > int(min_tokens[p]):
                for end in range(before + 1, len(text) + 1):
                    for index, string in enumerate(strings):
                        if string and text[:end].endswith(string):
                            return kept, 2, index, len(text) - end
            if generated + kept >= int(max_tokens[p]):
                return kept, 3, -1, 0
        return int(num_new[request]), 0, -1, 0

    num_kept, reason, stop_index, overshoot = (filled(new_tokens, (len(num_new),), pad) for pad in (0, 0, -1, 0))
    for request, slot, p in live_requests(len(num_new), slots, param_slots):
        num_kept[request], reason[request], stop_index[request], overshoot[request] = walk(request, slot, p)
    return num_kept, reason, stop_index, overshoot
