from torch import Tensor

from torch_specops.reference.grammar_prune_drafts import grammar_prune_drafts


def grammar_reject_drafts(drafts: Tensor, grammar_drafts: Tensor, bitmask: Tensor, mask_starts: Tensor) -> Tensor:
    """Count the leading drafts after which the grammar's masks are still real.

    Mask row j+1 is real only if the grammar consumed draft j; accepting further drafts would sample with no
    grammar. A draft counts when it is not padding, is the one that the grammar was fed, and is allowed by its own
    mask row. With a grammar, always pass the result to `verify_drafts`. A tree needs `grammar_prune_drafts`.

    Args:
        drafts: [B, K] the drafts on the device.
        grammar_drafts: [B, K] those fed to the grammar when the masks were filled, -1 where it had seen none.
            A synchronous engine passes `drafts` again.
        bitmask: [M, words] int32.
        mask_starts: [B] each request's first mask row; negative means no grammar, and gives K.

    Returns:
        num_acceptable: [B] int32.

    Example:
        >>> drafts, bitmask = torch.tensor([[0, 1, 0]]), torch.tensor([[0b01], [0b01], [-1]], dtype=torch.int32)
        >>> grammar_reject_drafts(drafts, drafts, bitmask, torch.tensor([0])).tolist()
        [1]
    """
    stays = grammar_prune_drafts(drafts, grammar_drafts, bitmask, mask_starts) >= 0
    return stays.sum(1).masked_fill(mask_starts < 0, drafts.shape[1]).int()
