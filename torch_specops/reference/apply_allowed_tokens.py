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
    """Write -inf over every token that a request does not list. A request that lists none is unrestricted.

    Args:
        logits: [R, V], written in place.
        cu_rows: [B+1] each request's first row.
        token_ids: [P, n] in any order, padded with negative ids. An id past the vocabulary is listed but allows
            nothing.
        num_ids: [P] how many columns count. Default: all.
        num_prompt_rows: [B] leading rows to leave alone.
        param_slots: [B] each request's row in the [P] tensors; negative skips the request. Default: row b.

    Example:
        >>> logits = torch.zeros(2, 3)
        >>> apply_allowed_tokens_(logits, torch.tensor([0, 1, 2]), torch.tensor([[2, 0], [-1, -1]]))
        >>> logits.tolist()
        [[0.0, -inf, 0.0], [0.0, 0.0, 0.0]]
    """
    for request, p in live_requests(len(cu_rows) - 1, param_slots):
        for row in sampling_rows(cu_rows, num_prompt_rows, request):
            allowed = {token for token in listed(token_ids, num_ids, p) if token >= 0}
            if allowed:
                ban(logits, row, set(range(logits.shape[1])) - allowed)
