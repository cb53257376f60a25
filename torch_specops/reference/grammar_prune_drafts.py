from torch import Tensor

from torch_specops.limits import MAX_INT32
from torch_specops.reference.batch import allows, filled


def grammar_prune_drafts(
    drafts: Tensor, grammar_drafts: Tensor, bitmask: Tensor, mask_starts: Tensor, *, parents: Tensor | None = None
) -> Tensor:
    """Turn every draft whose row has no real grammar mask into padding: `grammar_reject_drafts` for a tree.

    A draft stays if the grammar was fed it, its parent stays, and its parent's mask row allows it. Verify the result
    in place of `drafts`. Drafts that have a distribution need `grammar_reject_drafts`, since removing one biases them.

    Args:
        drafts: [B, K] the drafts on the device.
        grammar_drafts: [B, K] those fed to the grammar, under the same `parents`, when the masks were filled; -1
            where it had seen none. A synchronous engine passes `drafts` again.
        bitmask: [M, words] int32.
        mask_starts: [B] each request's first mask row; negative means no grammar, and keeps every draft.
        parents: [B, K] the draft that each draft follows, or -1 for the history. Default: a chain.

    Returns:
        [B, K] int32, the drafts that stay and -1.

    Example:
        >>> drafts, fed, parents = torch.tensor([[[0, 1, 2, 2]], [[0, 1, 2, -1]], [[-1, -1, 1, 1]]])
        >>> bitmask = torch.tensor([[0b010], [-1], [0b100], [-1], [-1]], dtype=torch.int32)
        >>> grammar_prune_drafts(drafts, fed, bitmask, torch.tensor([0]), parents=parents).tolist()
        [[-1, 1, 2, -1]]
    """
    pruned = filled(drafts, drafts.shape, -1)
    for request, start in enumerate(mask_starts.tolist()):
        stays = {-1}
        for i, (draft, fed) in enumerate(zip(drafts[request].tolist(), grammar_drafts[request].tolist(), strict=True)):
            parent = i - 1 if parents is None else int(parents[request, i])
            if draft < 0:
                continue
            if start < 0 or (draft == fed and parent in stays and draft in allows(bitmask, start + parent + 1)):
                stays.add(i)
                pruned[request, i] = min(draft, MAX_INT32)
    return pruned
