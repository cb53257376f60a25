from typing import NamedTuple

from torch import Tensor

from torch_specops.ops._arguments import (
    MAX_DRAFTS,
    ROWS,
    Args,
    Sizes,
    floats,
    ints,
    parameters,
    require_range,
    require_size,
)
from torch_specops.ops._registry import define, new_ints, new_ints_each


class Verified(NamedTuple):
    new_tokens: Tensor
    num_new: Tensor
    status: Tensor


def _allocate(args: Args, size: Sizes) -> dict[str, Tensor]:
    if args["draft_probs"] is not None and args["draft_logits"] is not None:
        raise ValueError("draft_probs and draft_logits say the same thing; pass one of them")
    if args["flat_drafts"] != (args["k"] is not None):
        raise ValueError("k gives the number of draft slots with flat_drafts=True, and only then")
    if args["flat_drafts"]:
        require_range("k", args["k"], 0, MAX_DRAFTS)
        for name in ("draft_probs", "draft_logits"):
            if args[name] is not None:
                require_size(name, args[name], args["k"], "k", dim=1)
    logits, slots = args["logits"], args["k"] if args["flat_drafts"] else size["K"]
    return {
        "new_tokens": new_ints(logits, size["B"], slots + 1),
        **new_ints_each(logits, ("num_new", "status"), size["B"]),
    }


_op = define(
    "verify_drafts(Tensor logits, Tensor cu_rows, Tensor drafts, Tensor temperature, Tensor seeds, Tensor seq_lens,"
    " *, Tensor? num_acceptable=None, Tensor? draft_probs=None, Tensor? num_prompt_rows=None,"
    " Tensor? draft_logits=None, Tensor? param_slots=None, bool flat_drafts=False, SymInt? k=None,"
    " bool scaled_logits=False) -> (Tensor new_tokens, Tensor num_new, Tensor status)",
    _allocate,
    **ROWS,
    drafts=ints("B K"),
    temperature=parameters("P"),
    seeds=ints("P"),
    seq_lens=ints("B"),
    num_acceptable=ints("B"),
    draft_probs=floats("B K V"),
    draft_logits=floats("P K V"),
    param_slots=ints("B"),
)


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
) -> Verified:
    """Emit one token for each sampling row, and go on to the next row only while the drafts are accepted.

    With deterministic drafts, such as n-gram ones, the token depends on the seed, the position and the row but not
    on the drafts, so a seed gives the same text with and without speculation. With `draft_probs` or `draft_logits`
    this is rejection sampling. With K = 0 it is a plain sampler.

    Args:
        logits: [R, V]. Rows that the walk does not reach affect nothing.
        cu_rows: [B+1] each request's first row. A request has at most K+1 sampling rows.
        drafts: [B, K], padded with negative ids.
        temperature: [P]; below 1e-5 is greedy, with the lowest id on ties.
        seeds: [P].
        seq_lens: [B] lengths before this step; row j draws the noise of position `seq_lens[b] + j`.
        num_acceptable: [B] from `grammar_reject_drafts`; the walk ends on that row at the latest. With
            `draft_probs`, leave a banned draft in place: replacing it by -1 biases the result.
        draft_probs: [B, K, V] the distribution q that each draft was drawn from, temperature and cuts included.
        num_prompt_rows: [B] leading rows that are not sampled.
        draft_logits: [P, K, V] in place of `draft_probs`: q is `softmax(draft_logits / temperature)`. A row that
            has no softmax (NaN, +inf or all -inf) leaves its draft untested, like padding.
        param_slots: [B] each request's row in the [P] tensors; negative emits nothing. Default: row b.
        flat_drafts: `drafts` is [R], each row's input token, so that row r tests `drafts[r + 1]`.
        k: K, with `flat_drafts`.
        scaled_logits: `logits` are already divided by the temperature, which then only marks greedy requests and
            scales `draft_logits`.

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
    return Verified(
        *_op(
            logits,
            cu_rows,
            drafts,
            temperature,
            seeds,
            seq_lens,
            num_acceptable=num_acceptable,
            draft_probs=draft_probs,
            num_prompt_rows=num_prompt_rows,
            draft_logits=draft_logits,
            param_slots=param_slots,
            flat_drafts=flat_drafts,
            k=k,
            scaled_logits=scaled_logits,
        )
    )
