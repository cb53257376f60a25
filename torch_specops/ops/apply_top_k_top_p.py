from torch import Tensor

from torch_specops.ops._declare import op


@op(writes=["logits"])
def apply_top_k_top_p_(
    logits: Tensor,
    cu_rows: Tensor,
    temperature: Tensor,
    *,
    top_k: Tensor | None = None,
    top_p: Tensor | None = None,
    min_p: Tensor | None = None,
    num_prompt_rows: Tensor | None = None,
    param_slots: Tensor | None = None,
) -> None:
    """Write -inf over the tokens that min-p, then top-k, then top-p filter out. The others stay unscaled.

    Equal logits stay or go together, and the largest always stays. Greedy requests are left alone, as are rows
    that hold NaN or +inf.

    Args:
        logits: [R, V], written in place.
        cu_rows: [B+1] each request's first row.
        temperature: [P]; probabilities are `softmax(logits / temperature)`. Below 1e-5 is greedy.
        top_k: [P] drop tokens below the k-th largest; 0 or less is off.
        top_p: [P] keep a token while the renormalised mass of the larger survivors is below this; 1 is off.
        min_p: [P] drop tokens below this fraction of the largest probability; 0 is off.
        num_prompt_rows: [B] leading rows to leave alone.
        param_slots: [B] each request's row in the [P] tensors; negative skips the request. Default: row b.

    Example:
        >>> logits = torch.tensor([[2.0, 0.0, 1.0]])
        >>> apply_top_k_top_p_(logits, torch.tensor([0, 1]), torch.tensor([1.0]), top_p=torch.tensor([0.8]))
        >>> logits.tolist()
        [[2.0, -inf, 1.0]]
    """
