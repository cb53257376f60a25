from typing import NamedTuple

from torch import Tensor

from torch_specops.limits import MAX_DRAFTS, MAX_INT64, MAX_N
from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes, example, require_range
from torch_specops.ops._declare import op
from torch_specops.ops._specs import ints


class Proposal(NamedTuple):
    drafts: Tensor
    num_drafts: Tensor


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    require_range("min_n", args["min_n"], 1, MAX_N)
    require_range("max_n", args["max_n"], example(args["min_n"]) or 1, MAX_N)
    require_range("k", args["k"], 0, MAX_DRAFTS)
    require_range("max_len", args["max_len"], 0, MAX_INT64)
    require_range("drafts_per_match", args["drafts_per_match"], 0, MAX_DRAFTS)
    return {"drafts": Output((size["B"], args["k"])), "num_drafts": Output((size["B"],))}


@op(_outputs, max_drafts=ints("B"))
def ngram_propose(
    tokens: Tensor,
    lengths: Tensor,
    min_n: int,
    max_n: int,
    k: int,
    *,
    slots: Tensor | None = None,
    max_drafts: Tensor | None = None,
    max_len: int | None = None,
    latest: bool = False,
    drafts_per_match: float | None = None,
    periodic: bool = False,
) -> Proposal:
    """Draft the tokens that followed an earlier occurrence of the history's last n tokens.

    Uses the largest n in [min_n, max_n] that has an earlier occurrence, which may overlap the last n tokens.

    Args:
        tokens: [S, L] histories, only read. Append the step's tokens first.
        lengths: [S].
        min_n: the shortest match, at least 1.
        max_n: the longest match, at most 1024.
        k: the most drafts for a request, at most 1024.
        slots: [B] each request's history slot; negative gives no drafts. Default: slot b.
        max_drafts: [B] a further limit for each request; 0 or less skips its search.
        max_len: the model's length limit. Drafts leave room under it for the token that verification adds.
        latest: take the latest occurrence, not the earliest.
        drafts_per_match: draft at most `floor(drafts_per_match * n)` tokens, multiplied in fp32.
        periodic: when the copy reaches the end of the history, repeat it instead of stopping.

    Returns:
        drafts: [B, k] int32, padded with -1.
        num_drafts: [B] int32.

    Example:
        >>> tokens, lengths = torch.tensor([[1, 2, 3, 1, 2, 0]]), torch.tensor([5])
        >>> ngram_propose(tokens, lengths, 1, 4, 4).drafts.tolist()
        [[3, 1, 2, -1]]
        >>> ngram_propose(tokens, lengths, 1, 4, 4, periodic=True).drafts.tolist()
        [[3, 1, 2, 3]]
    """
