import torch
from torch import Tensor

from torch_specops.reference.batch import filled, paths_of


def tree_layout(drafts: Tensor, parents: Tensor) -> tuple[Tensor, Tensor]:
    batch, rows = len(drafts), range(drafts.shape[1] + 1)
    depths = filled(drafts, (batch, len(rows)), -1)
    mask = torch.eye(len(rows), dtype=torch.bool, device=drafts.device).repeat(batch, 1, 1)
    for request in range(batch):
        for j, path in paths_of(drafts, parents, False, request, rows).items():
            depths[request, j] = len(path)
            mask[request, j, [0, *(draft + 1 for draft in path)]] = True
    return depths, mask
