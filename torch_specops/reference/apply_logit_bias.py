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
    """Add each request's biases to all of its sampling rows, in fp32.

    Args:
        logits: [R, V], written in place.
        cu_rows: [B+1] each request's first row.
        token_ids: [P, n]; ids outside the vocabulary are ignored, and any other may be listed only once.
        bias: [P, n], finite or -inf.
        num_ids: [P] how many columns count. Default: all.
        num_prompt_rows: [B] leading rows to leave alone.
        param_slots: [B] each request's row in the [P] tensors; negative skips the request. Default: row b.

    Example:
        >>> logits = torch.zeros(2, 3)
        >>> apply_logit_bias_(logits, torch.tensor([0, 2]), torch.tensor([[2, -1]]), torch.tensor([[1.5, 9.0]]))
        >>> logits.tolist()
        [[0.0, 0.0, 1.5], [0.0, 0.0, 1.5]]
    """
    for request, p in live_requests(len(cu_rows) - 1, param_slots):
        for row in sampling_rows(cu_rows, num_prompt_rows, request):
            for column, token in enumerate(listed(token_ids, num_ids, p)):
                if 0 <= token < logits.shape[1]:
                    store(logits, row, token, float(logits[row, token]) + fp32(float(bias[p, column])))
