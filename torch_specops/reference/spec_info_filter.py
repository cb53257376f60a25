from collections.abc import Sequence

import torch
from torch import Tensor


def spec_info_filter(
    fields: Sequence[Tensor], have_ids: Tensor | None, keep_ids: Tensor
) -> tuple[list[Tensor], Tensor]:
    """Gather per-request state by request id, so that filtering twice equals filtering once.

    Args:
        fields: tensors [N, ...] of any dtype and trailing shape.
        have_ids: [N] the id of each entry; the first wins if one repeats. None means 0..N-1.
        keep_ids: [B] the ids wanted, in order.

    Returns:
        fields: [B, ...] each. For an absent or negative id, signed integers are -1 and all else is zero.
        ids: [B] in `keep_ids`' dtype, -1 where absent: the next call's `have_ids`.

    Example:
        >>> kept = spec_info_filter([torch.tensor([10, 20])], torch.tensor([7, 8]), torch.tensor([8, 9]))
        >>> kept.fields[0].tolist(), kept.ids.tolist()
        ([20, -1], [8, -1])
    """
    have = list(range(len(fields[0]))) if have_ids is None else have_ids.tolist()
    kept = [_absent(field, len(keep_ids)) for field in fields]
    ids = _absent(keep_ids, len(keep_ids))
    for position, wanted in enumerate(keep_ids.tolist()):
        if wanted >= 0 and wanted in have:
            ids[position] = wanted
            for result, field in zip(kept, fields, strict=True):
                result[position] = field.detach()[have.index(wanted)]
    return kept, ids


def _absent(field: Tensor, count: int) -> Tensor:
    signed = field.dtype in (torch.int8, torch.int16, torch.int32, torch.int64)
    return field.new_full((count, *field.shape[1:]), -1 if signed else 0)
