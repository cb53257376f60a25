from typing import NamedTuple

from torch import Tensor

from torch_specops.ops._arguments import HISTORY, MAX_DRAFTS, MAX_INT64, Args, Sizes, example, ints, require_range
from torch_specops.ops._registry import define, new_ints

MAX_N = 1024


class Proposal(NamedTuple):
    drafts: Tensor
    num_drafts: Tensor


def _allocate(args: Args, size: Sizes) -> dict[str, Tensor]:
    require_range("min_n", args["min_n"], 1, MAX_N)
    require_range("max_n", args["max_n"], example(args["min_n"]) or 1, MAX_N)
    require_range("k", args["k"], 0, MAX_DRAFTS)
    require_range("max_len", args["max_len"], 0, MAX_INT64)
    require_range("drafts_per_match", args["drafts_per_match"], 0, MAX_DRAFTS)
    tokens = args["tokens"]
    return {"drafts": new_ints(tokens, size["B"], args["k"]), "num_drafts": new_ints(tokens, size["B"])}


_op = define(
    "ngram_propose(Tensor tokens, Tensor lengths, SymInt min_n, SymInt max_n, SymInt k, *, Tensor? slots=None,"
    " Tensor? max_drafts=None, SymInt? max_len=None, bool latest=False, float? drafts_per_match=None,"
    " bool periodic=False) -> (Tensor drafts, Tensor num_drafts)",
    _allocate,
    **HISTORY,
    max_drafts=ints("B"),
)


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
    return Proposal(
        *_op(
            tokens,
            lengths,
            min_n,
            max_n,
            k,
            slots=slots,
            max_drafts=max_drafts,
            max_len=max_len,
            latest=latest,
            drafts_per_match=drafts_per_match,
            periodic=periodic,
        )
    )
