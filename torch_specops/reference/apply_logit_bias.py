from torch import Tensor

from torch_specops.reference.batch import fp32, listed, live_requests, sampling_rows, store


def apply_logit_bias_(
    logits: Tensor,
    cu_rows: Tensor,
    token_ids: Tensor,
    bias: Tensor,
    *,
    num_ids: Tensor | None = None,
    num_prompt_rows: Tensor | None = None,
    param_slots: Tensor | None = None,
) -> None:
    for request, p in live_requests(len(cu_rows) - 1, param_slots):
        for row in sampling_rows(cu_rows, num_prompt_rows, request):
            for column, token in enumerate(listed(token_ids, num_ids, p)):
                if 0 <= token < logits.shape[1]:
                    store(logits, row, token, float(logits[row, token]) + fp32(float(bias[p, column])))
