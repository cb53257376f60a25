from typing import NamedTuple

from torch import Tensor

from torch_specops.ops._call import Output
from torch_specops.ops._checks import STOP_STRING_ARGUMENTS, Args, Sizes, require_together
from torch_specops.ops._declare import op


class StopCheck(NamedTuple):
    num_kept: Tensor
    reason: Tensor
    stop_index: Tensor
    overshoot: Tensor


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    require_together(args, *STOP_STRING_ARGUMENTS, "tokens", "lengths")
    return dict.fromkeys(StopCheck._fields, Output((size["B"],)))


@op(_outputs)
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
) -> StopCheck:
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
