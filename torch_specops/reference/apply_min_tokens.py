import torch
from torch import Tensor

from torch_specops.reference.batch import ban, listed, paths_of, sampling_rows, slot_of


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
    parents: Tensor | None = None,
    drafts: Tensor | None = None,
    flat_drafts: bool = False,
) -> None:
    # bf16's lowest value is just above fp32's, and an fp32 row may have been bf16 when it was masked.
    masked = torch.finfo(torch.float16 if logits.dtype == torch.float16 else torch.bfloat16).min
    for request in range(len(cu_rows) - 1):
        p = slot_of(param_slots, request)
        if p < 0:
            continue
        rows = sampling_rows(cu_rows, num_prompt_rows, request)
        for j, path in paths_of(drafts, parents, flat_drafts, request, rows).items():
            stops = set(listed(stop_ids, num_stop_ids, p))
            others = (value for token, value in enumerate(logits[rows[j]].tolist()) if token not in stops)
            if int(num_generated[p]) + len(path) < int(min_tokens[p]) and not all(value <= masked for value in others):
                ban(logits, rows[j], stops)
