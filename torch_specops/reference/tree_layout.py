import torch
from torch import Tensor

from torch_specops.reference.batch import filled, paths_of


def tree_layout(drafts: Tensor, parents: Tensor) -> tuple[Tensor, Tensor]:
    """The positions and the attention mask of a tree of drafts, for the model's pass.

    Row 0 is the last token of the history, and row i+1 is draft i.

    Args:
        drafts: [B, K]. A negative id is padding, and so are its descendants.
        parents: [B, K] the draft that each draft follows, which must come before it, or -1 for the history.

    Returns:
        depths: [B, K+1] int32: 0 for row 0, and -1 for padding. Add row 0's position to get each row's.
        mask: [B, K+1, K+1] bool: `mask[b, r, c]` if c is r or an ancestor of r. A padding row sees only itself.

    Example:
        >>> depths, mask = tree_layout(torch.tensor([[5, 6, 7]]), torch.tensor([[-1, -1, 0]]))
        >>> depths.tolist(), mask[0].int().tolist()
        ([[0, 1, 1, 2]], [[1, 0, 0, 0], [1, 1, 0, 0], [1, 0, 1, 0], [1, 1, 0, 1]])
    """
    batch, rows = len(drafts), range(drafts.shape[1] + 1)
    depths = filled(drafts, (batch, len(rows)), -1)
    mask = torch.eye(len(rows), dtype=torch.bool, device=drafts.device).repeat(batch, 1, 1)
    for request in range(batch):
        for j, path in paths_of(drafts, parents, False, request, rows).items():
            depths[request, j] = len(path)
            mask[request, j, [0, *(draft + 1 for draft in path)]] = True
    return depths, mask
