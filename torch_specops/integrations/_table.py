"""What the draft table learns from an engine's logits."""

from torch import Tensor

from torch_specops.ops.token_logprobs import token_logprobs

_LIKELIEST = 8


def predictions(logits: Tensor, cu_rows: Tensor, most_rows: int) -> tuple[Tensor, Tensor]:
    """`top_ids` and `top_logprobs` for `update_draft_table_`, of every row that a request has."""
    scored = token_logprobs(logits, cu_rows, cu_rows.new_zeros(len(cu_rows) - 1, most_rows), _LIKELIEST)
    return scored.top_ids, scored.top_logprobs
