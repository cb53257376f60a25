from typing import NamedTuple

from torch import Tensor

from torch_specops.limits import MAX_DRAFTS
from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes, require_range, require_size
from torch_specops.ops._declare import op


class Verified(NamedTuple):
    new_tokens: Tensor
    num_new: Tensor
    status: Tensor


def most_new_tokens(args: Args, size: Sizes) -> int:
    """K + 1, once the arguments that describe the drafts are known to agree."""
    distributions = [name for name in ("draft_probs", "draft_logits") if args.get(name) is not None]
    if len(distributions) > 1:
        raise ValueError("draft_probs and draft_logits say the same thing; pass one of them")
    if distributions and args.get("parents") is not None:
        raise ValueError(f"{distributions[0]} is for chains; a tree, given by parents, needs no distribution")
    if args.get("block") and not distributions:
        raise ValueError("block=True needs draft_probs or draft_logits; drafts without a distribution gain nothing")
    if args["flat_drafts"] != (args["k"] is not None):
        raise ValueError("k gives the number of draft slots with flat_drafts=True, and only then")
    slots: int = args["k"] if args["flat_drafts"] else size["K"]
    require_range("k", slots, 0, MAX_DRAFTS)
    if args.get("mask_rows") is not None:
        require_size("mask_rows", args["mask_rows"], slots + 1, "k + 1", dim=1)
    for name in distributions:
        require_size(name, args[name], slots, "k", dim=1)
    return slots + 1


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    each = Output((size["B"],))
    return {"new_tokens": Output((size["B"], most_new_tokens(args, size))), "num_new": each, "status": each}


@op(_outputs)
def verify_drafts(
    logits: Tensor,
    cu_rows: Tensor,
    drafts: Tensor,
    temperature: Tensor,
    seeds: Tensor,
    seq_lens: Tensor,
    *,
    num_acceptable: Tensor | None = None,
    draft_probs: Tensor | None = None,
    num_prompt_rows: Tensor | None = None,
    draft_logits: Tensor | None = None,
    param_slots: Tensor | None = None,
    flat_drafts: bool = False,
    k: int | None = None,
    scaled_logits: bool = False,
    block: bool = False,
) -> Verified:
    """Emit one token for each sampling row, and go on to the next row only while the drafts are accepted.

    With deterministic drafts, such as n-gram ones, the token depends on the seed, the position and the row but not
    on the drafts, so a seed gives the same text with and without speculation. With `draft_probs` or `draft_logits`
    this is rejection sampling, or block verification. With K = 0 it is a plain sampler.

    Args:
        logits: [R, V]. Rows that the walk does not reach affect nothing, unless `block` looks ahead to them.
        cu_rows: [B+1] each request's first row. A request has at most K+1 sampling rows.
        drafts: [B, K], padded with negative ids.
        temperature: [P]; below 1e-5 is greedy, with the lowest id on ties.
        seeds: [P].
        seq_lens: [B] lengths before this step; row j draws the noise of position `seq_lens[b] + j`.
        num_acceptable: [B] from `grammar_reject_drafts`; the walk ends on that row at the latest. With
            `draft_probs`, leave a banned draft in place: replacing it by -1 biases the result.
        draft_probs: [B, K, V] the distribution q that each draft was drawn from, after temperature and filtering.
            A row is flagged `NOT_PROBABILITIES` if its draft's entry is NaN or outside 0 to 1. Unless the draft is
            accepted, so is a row with any such entry, or whose sum is not within 0.1 of 1. An entry of 0 for the
            draft leaves it untested, like padding.
        num_prompt_rows: [B] leading rows that are not sampled.
        draft_logits: [P, K, V] in place of `draft_probs`: q is `softmax(draft_logits / temperature)`. A row that
            has no softmax (NaN, +inf or all -inf) leaves its draft untested, like padding.
        param_slots: [B] each request's row in the [P] tensors; negative emits nothing. Default: row b.
        flat_drafts: `drafts` is [R], each row's input token, so that row r tests `drafts[r + 1]`.
        k: K, with `flat_drafts`.
        scaled_logits: `logits` are already divided by the temperature, which then only marks greedy requests and
            scales `draft_logits`.
        block: judge a request's drafts together, so that a likely draft can make up for an unlikely one before it.
            That is as exact as rejection sampling, and accepts more. It needs a distribution, and drafts whose
            noise no later step repeats, such as those of `sample_drafts(with_distribution=True)`.

    Returns:
        new_tokens: [B, K+1] int32, padded with -1.
        num_new: [B] int32.
        status: [B] int32 `Status`. A flagged row emits nothing; the tokens before it stay.

    Example:
        >>> logits = torch.tensor([[0.0, 9.0, 0.0], [9.0, 0.0, 0.0], [0.0, 0.0, 9.0]])
        >>> greedy, seeds, seq_lens = torch.tensor([0.0]), torch.tensor([0]), torch.tensor([5])
        >>> verified = verify_drafts(logits, torch.tensor([0, 3]), torch.tensor([[1, 2]]), greedy, seeds, seq_lens)
        >>> verified.new_tokens.tolist(), verified.num_new.tolist()
        ([[1, 0, -1]], [2])
    """
