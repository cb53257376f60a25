import torch
from torch import Tensor

from torch_specops.limits import MAX_INT32
from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes, require_range
from torch_specops.ops._declare import op


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    require_range("num_rows", args["num_rows"], 0, MAX_INT32)
    return {"invalid": Output((args["num_rows"],), torch.bool)}


@op(_outputs, returns="Tensor")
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
