import torch
from torch import Tensor

from torch_specops.reference.batch import ban, listed, live_requests, paths_of, sampling_rows


def highest_masked(dtype: torch.dtype) -> float:
    """What rounds to fp16's lowest value. Else bf16's, since an fp32 row may have been bf16 when it was masked."""
    return -65488.0 if dtype == torch.float16 else torch.finfo(torch.bfloat16).min


def with_fp32_masks(logits: Tensor, dtype: torch.dtype) -> Tensor:
    """For fp32 logits that came in `dtype`: a copy in which what is masked in that dtype is masked in fp32."""
    return logits.where(logits > highest_masked(dtype), logits.clamp(max=highest_masked(torch.float32)))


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
    """Ban the stop ids on every sampling row j for which `num_generated + j < min_tokens`.

    A row in which every other token is already masked is left alone, so that a finished grammar can still end. Masked
    means -inf, or `finfo.min` as in transformers (in fp32, bf16's too). Call this after the other bans and before
    `apply_top_k_top_p_`.

    Args:
        logits: [R, V], written in place.
        cu_rows: [B+1] each request's first row.
        num_generated: [P] tokens generated so far, without the prompt.
        min_tokens: [P]. Only the difference matters, so total lengths and minimum lengths serve as well.
        stop_ids: [P, n]; negative ids and ids past the vocabulary are ignored.
        num_prompt_rows: [B] leading rows to leave alone.
        num_stop_ids: [P] how many columns of `stop_ids` count. Default: all.
        param_slots: [B] each request's row in the [P] tensors; negative skips the request. Default: row b.
        parents: [B, K] makes the rows a tree, as in `verify_tree`: a row's depth then counts in place of j.
        drafts: [B, K] with `parents`, if a draft that has a row may be padding. Such rows are left alone.
        flat_drafts: `parents` and `drafts` are [R], with draft j on sampling row j+1.

    Example:
        >>> logits = torch.zeros(3, 2)
        >>> apply_min_tokens_(logits, torch.tensor([0, 3]), torch.tensor([1]), torch.tensor([3]), torch.tensor([[0]]))
        >>> logits[:, 0].tolist()
        [-inf, -inf, 0.0]
    """
    masked = highest_masked(logits.dtype)
    for request, p in live_requests(len(cu_rows) - 1, param_slots):
        rows = sampling_rows(cu_rows, num_prompt_rows, request)
        for j, path in paths_of(drafts, parents, flat_drafts, request, rows).items():
            stops = set(listed(stop_ids, num_stop_ids, p))
            others = (value for token, value in enumerate(logits[rows[j]].tolist()) if token not in stops)
            if int(num_generated[p]) + len(path) < int(min_tokens[p]) and not all(value <= masked for value in others):
                ban(logits, rows[j], stops)
