from torch import Tensor

from torch_specops.reference.batch import ban, listed, sampling_rows, slot_of


def apply_allowed_tokens_(
    logits: Tensor,
    cu_rows: Tensor,
    token_ids: Tensor,
    *,
    num_ids: Tensor | None = None,
    num_prompt_rows: Tensor | None = None,
    param_slots: Tensor | None = None,
) -> None:
    for request in range(len(cu_rows) - 1):
        p = slot_of(param_slots, request)
        if p < 0:
            continue
        for row in sampling_rows(cu_rows, num_prompt_rows, request):
            allowed = {token for token in listed(token_ids, num_ids, p) if token >= 0}
            if allowed:
                ban(logits, row, set(range(logits.shape[1])) - allowed)
