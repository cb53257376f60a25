"""Keeps the rows that logprobs need before the in-place ops overwrite them."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_specops.exporting import exportable
from torch_specops.packing import cu_rows_from_counts


@exportable
class Snapshot(NamedTuple):
    logits: Tensor
    cu_rows: Tensor


def snapshot_rows(
    logits: Tensor, cu_rows: Tensor, wanted: Tensor, num_rows: int, *, num_prompt_rows: Tensor | None = None
) -> Snapshot:
    """Copy the sampling rows of the requests that want logprobs, and no others. Never waits for the device.

    Prompt rows need no copy, since no op changes them.

    Args:
        logits: [R, V], before any in-place op.
        cu_rows: [B+1] each request's first row.
        wanted: [B] bool. In the result every other request has no rows, so its logprobs are padding.
        num_rows: the rows to copy: the wanted requests' sampling rows, or any bound on them. Too few is an error
            from `token_logprobs`.
        num_prompt_rows: [B] leading rows that are not sampled.

    Example:
        >>> logits, cu_rows = torch.zeros(3, 4), torch.tensor([0, 2, 3])
        >>> raw = snapshot_rows(logits, cu_rows, torch.tensor([False, True]), 1)
        >>> _ = logits.fill_(-torch.inf)
        >>> token_logprobs(*raw, torch.tensor([[0], [3]]), 0).token_logprobs.exp().tolist()
        [[1.0], [0.25]]
    """
    batch = cu_rows.shape[0] - 1
    if wanted.dtype != torch.bool or wanted.shape != (batch,):
        raise ValueError(f"snapshot_rows: wanted must be bool of shape [B], got {wanted.dtype} {list(wanted.shape)}")
    # Slices name their end, because torch 2.10's inductor fails on an open one when the batch size is unknown.
    starts = cu_rows[:-1] if num_prompt_rows is None else cu_rows[:-1] + num_prompt_rows
    kept_cu_rows = cu_rows_from_counts((cu_rows[1 : batch + 1] - starts) * wanted)
    if logits.shape[0] == 0:
        return Snapshot(logits.clone(), kept_cu_rows)
    rows = torch.arange(num_rows, dtype=torch.int32, device=logits.device)
    owners = torch.searchsorted(kept_cu_rows[1 : batch + 1], rows, right=True)
    # Spare rows have no owner; they take the last shift and are clamped, and nothing reads them.
    shifts = torch.nn.functional.pad(starts - kept_cu_rows[:-1], (0, 1))
    return Snapshot(logits.index_select(0, (rows + shifts[owners]).clamp(0, logits.shape[0] - 1)), kept_cu_rows)
