from torch import Tensor

from torch_specops.reference.batch import ban, listed, live_requests, sampling_rows


def apply_allowed_tokens_(
    logits: Tensor,
    cu_rows: Tensor,
    token_ids: Tensor,
    *,
    num_ids: Tensor | None = None,
    num_prompt_rows: Tensor | None = None,
    param_slots: Tensor | None = None,
) -> None:
    for request, p in live_requests(len(cu_rows) - 1, param_slots):
        for row in sampling_rows(cu_rows, num_prompt_rows, request):
            allowed = {token for token in listed(token_ids, num_ids, p) if token >= 0}
            if allowed:
                ban(logits, row, set(range(logits.shape[1])) - allowed)
