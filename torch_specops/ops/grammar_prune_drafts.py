from torch import Tensor

from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes
from torch_specops.ops._declare import op
from torch_specops.ops._specs import ints


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    return {"pruned": Output((size["B"], size["K"]))}


@op(_outputs, returns="Tensor pruned", grammar_drafts=ints("B K"))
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
