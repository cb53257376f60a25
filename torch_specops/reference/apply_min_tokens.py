import torch
from torch import Tensor

from torch_specops.reference._batch import ban, listed, sampling_rows, slot_of


def apply_min_tokens_(
    logits: Tensor,
    cu_rows: Tensor,
    num_generated: Tensor,
    min_tokens: Tensor,
    stop_ids: Tensor,
    *,
    num_prompt_rows: Tensor | None = None,
    num_stop_ids: Tensor | None = None,
    param_slots: Tensor | None = None,
) -> None:
    # bf16's lowest value is just above fp32's, and an fp32 row may have been bf16 when it was masked.
    masked = torch.finfo(torch.float16 if logits.dtype == torch.float16 else torch.bfloat16).min
    for request in range(len(cu_rows) - 1):
        p = slot_of(param_slots, request)
        if p < 0:
            continue
        for j, row in enumerate(sampling_rows(cu_rows, num_prompt_rows, request)):
            stops = set(listed(stop_ids, num_stop_ids, p))
            others = (value for token, value in enumerate(logits[row].tolist()) if token not in stops)
            if int(num_generated[p]) + j < int(min_tokens[p]) and not all(value <= masked for value in others):
                ban(logits, row, stops)
