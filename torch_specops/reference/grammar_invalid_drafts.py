import torch
from torch import Tensor

from torch_specops.reference.batch import sampling_rows


def grammar_invalid_drafts(
    cu_rows: Tensor, num_acceptable: Tensor, num_rows: int, *, num_prompt_rows: Tensor | None = None
) -> Tensor:
    """Flag the rows whose input token is a draft past the grammar's limit, for engines that keep drafts flat.

    Args:
        cu_rows: [B+1] each request's first row, as it is on the device.
        num_acceptable: [B] from `grammar_reject_drafts`.
        num_rows: R.
        num_prompt_rows: [B] leading rows that are not sampled.

    Returns:
        [R] bool: true on sampling row j when `j > num_acceptable[b]`, false on every other row.

    Example:
        >>> grammar_invalid_drafts(torch.tensor([0, 3, 5]), torch.tensor([1, 0]), 6).tolist()
        [False, False, True, False, True, False]
    """
    invalid = torch.zeros(num_rows, dtype=torch.bool, device=cu_rows.device)
    for request, limit in enumerate(num_acceptable.tolist()):
        for j, row in enumerate(sampling_rows(cu_rows, num_prompt_rows, request)):
            invalid[row] = j > limit
    return invalid
