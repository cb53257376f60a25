import torch
from torch import Tensor

from torch_specops.ops._arguments import MAX_INT32, Args, Sizes, ints, require_range
from torch_specops.ops._registry import define


def _allocate(args: Args, size: Sizes) -> dict[str, Tensor]:
    require_range("num_rows", args["num_rows"], 0, MAX_INT32)
    return {"invalid": args["cu_rows"].new_empty((args["num_rows"],), dtype=torch.bool)}


_op = define(
    "grammar_invalid_drafts(Tensor cu_rows, Tensor num_acceptable, SymInt num_rows, *,"
    " Tensor? num_prompt_rows=None) -> Tensor",
    _allocate,
    cu_rows=ints("B+1"),
    num_acceptable=ints("B"),
    num_prompt_rows=ints("B"),
)


def grammar_invalid_drafts(
    cu_rows: Tensor, num_acceptable: Tensor, num_rows: int, *, num_prompt_rows: Tensor | None = None
) -> Tensor:
    """Flag the rows whose input token is a draft past the grammar's limit, for engines that keep drafts flat.

    Args:
        cu_rows: [B+1] each request's first row, as it is on the device.
        num_acceptable: [B] from `grammar_reject_drafts`.
        num_rows: R.
        num_prompt_rows: [B] leading rows that are not sampled.

    Returns:
        [R] bool: true on sampling row j when `j > num_acceptable[b]`, false on every other row.

    Example:
        >>> grammar_invalid_drafts(torch.tensor([0, 3, 5]), torch.tensor([1, 0]), 6).tolist()
        [False, False, True, False, True, False]
    """
    invalid: Tensor = _op(cu_rows, num_acceptable, num_rows, num_prompt_rows=num_prompt_rows)
    return invalid
