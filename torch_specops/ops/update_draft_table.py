import torch
from torch import Tensor

from torch_specops.limits import TABLE_WORDS
from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes, require_beside, require_range
from torch_specops.ops._declare import op
from torch_specops.ops._specs import ints
from torch_specops.ops.draft_table import SALTS, TABLE, check_table

_TOP_IDS = ints("B K+1 n")
_TOP_LOGPROBS = _TOP_IDS._replace(dtypes=(torch.float32,))


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    check_table(args, size)
    require_range("the width of top_ids", size["n"], 0, TABLE_WORDS)
    require_beside(args, "salts", "param_slots")
    return {}


@op(_outputs, writes=["table"], table=TABLE, top_ids=_TOP_IDS, top_logprobs=_TOP_LOGPROBS, salts=SALTS)
def update_draft_table_(
    table: Tensor,
    tokens: Tensor,
    lengths: Tensor,
    drafts: Tensor,
    top_ids: Tensor,
    top_logprobs: Tensor,
    *,
    parents: Tensor | None = None,
    slots: Tensor | None = None,
    param_slots: Tensor | None = None,
    salts: Tensor | None = None,
) -> None:
    """Remember what the model predicted on each sampling row, rejected ones too, under the row's last tokens.

    A prediction is averaged with what its context holds. Rows count in the batch's order, and every backend gives the
    same table, bit for bit. Call it before the step's tokens are appended, or pass the lengths from before.

    Args:
        table: from `new_draft_table`, written in place.
        tokens: [S, L] histories.
        lengths: [S] their lengths before this step.
        drafts: [B, K]. Row 0 has seen the history, and row i+1 also the path to draft i.
        top_ids: [B, K+1, n] each row's likeliest tokens, as from `token_logprobs`; 8 are enough, and 16 the most.
            Ids that are negative or from 2**20 up are left out, and a row that has no other changes nothing.
        top_logprobs: [B, K+1, n] fp32, of the raw logits.
        parents: [B, K] if the drafts are a tree.
        slots: [B] each request's history slot; negative skips the request. Default: slot b.
        param_slots: [B] each request's row in `salts`; negative skips the request. Default: row b.
        salts: [P] int64. Only a request with the same salt finds what this one wrote. Default: 0.

    Example:
        >>> table, history = new_draft_table(64), (torch.tensor([[4, 5]]), torch.tensor([2]))
        >>> top_ids, top_logprobs = torch.tensor([[[6], [8]]]), torch.zeros(1, 2, 1)
        >>> update_draft_table_(table, *history, torch.tensor([[7]]), top_ids, top_logprobs)
        >>> tree_propose(table, torch.tensor([[9, 7]]), torch.tensor([2]), 1).drafts.tolist()
        [[8]]
        >>> tree_propose(table, torch.tensor([[9, 7]]), torch.tensor([2]), 1, salts=torch.tensor([3])).drafts.tolist()
        [[-1]]
    """
