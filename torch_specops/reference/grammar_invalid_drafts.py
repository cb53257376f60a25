import torch
from torch import Tensor

from torch_specops.reference.batch import sampling_rows


def grammar_invalid_drafts(
    cu_rows: Tensor, num_acceptable: Tensor, num_rows: int, *, num_prompt_rows: Tensor | None = None
) -> Tensor:
    invalid = torch.zeros(num_rows, dtype=torch.bool, device=cu_rows.device)
    for request, limit in enumerate(num_acceptable.tolist()):
        for j, row in enumerate(sampling_rows(cu_rows, num_prompt_rows, request)):
            invalid[row] = j > limit
    return invalid
