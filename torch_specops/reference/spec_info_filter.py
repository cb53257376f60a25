from collections.abc import Sequence

import torch
from torch import Tensor


def spec_info_filter(
    fields: Sequence[Tensor], have_ids: Tensor | None, keep_ids: Tensor
) -> tuple[list[Tensor], Tensor]:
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
