from typing import Any, NamedTuple

from torch import Tensor

from torch_specops.ops._call import Output
from torch_specops.ops._checks import STOP_STRING_ARGUMENTS, Args, Sizes, require_together
from torch_specops.ops._declare import OPS, op
from torch_specops.ops._processors import CONTROLS
from torch_specops.ops._specs import ints
from torch_specops.ops.token_logprobs import logprob_outputs
from torch_specops.ops.verify_drafts import most_new_tokens


class Kept(NamedTuple):
    new_tokens: Tensor
    num_kept: Tensor
    reason: Tensor
    stop_index: Tensor
    overshoot: Tensor
    status: Tensor
    path: Tensor


class Decoded(NamedTuple):
    new_tokens: Tensor
    num_kept: Tensor
    reason: Tensor
    stop_index: Tensor
    overshoot: Tensor
    status: Tensor
    path: Tensor
    token_logprobs: Tensor
    ranks: Tensor
    top_ids: Tensor
    top_logprobs: Tensor


# The step applies the stop rules even to a request that has no row.
READ_WITHOUT_ROWS = ("lengths", "prompt_lengths", "max_tokens", "num_stop_ids", "stop_lengths")
CONTROL_SPECS: dict[str, Any] = {
    name: OPS[each.op].specs[dict(each.renamed).get(name, name)] for each in CONTROLS for name in each.arguments
}
# Its width is not that of `bias_ids`, which is `token_ids` too.
CONTROL_SPECS["allowed_ids"] = ints("P allowed")


def require_whole_controls(args: Args) -> None:
    for processor in CONTROLS:
        processor.check(args)


def require_real_masks(args: Args) -> None:
    if all(args[name] is not None for name in ("parents", "mask_starts", "num_acceptable")):
        raise ValueError(
            "in a tree num_acceptable is a depth, which cannot keep the walk to the rows whose masks are real; "
            "pass the drafts through grammar_prune_drafts instead"
        )


def kept_outputs(args: Args, size: Sizes) -> dict[str, Output]:
    """Those before the logprobs."""
    require_together(args, *STOP_STRING_ARGUMENTS)
    each, tokens = Output((size["B"],)), Output((size["B"], most_new_tokens(args, size)))
    return {name: tokens if name in ("new_tokens", "path") else each for name in Kept._fields}


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    require_whole_controls(args)
    require_real_masks(args)
    kept, top_n = kept_outputs(args, size), args["top_n"]
    return kept | logprob_outputs(size["B"], 0 if top_n is None else kept["path"].shape[1], top_n or 0)


@op(_outputs, writes=["tokens", "lengths"], differentiates=["logits"], **CONTROL_SPECS)
def decode_step_(
    logits: Tensor,
    cu_rows: Tensor,
    drafts: Tensor,
    tokens: Tensor,
    lengths: Tensor,
    prompt_lengths: Tensor,
    temperature: Tensor,
    seeds: Tensor,
    min_tokens: Tensor,
    max_tokens: Tensor,
    stop_ids: Tensor,
    *,
    parents: Tensor | None = None,
    slots: Tensor | None = None,
    param_slots: Tensor | None = None,
    num_prompt_rows: Tensor | None = None,
    flat_drafts: bool = False,
    k: int | None = None,
    bias_ids: Tensor | None = None,
    bias: Tensor | None = None,
    num_bias_ids: Tensor | None = None,
    repetition: Tensor | None = None,
    frequency: Tensor | None = None,
    presence: Tensor | None = None,
    word_tokens: Tensor | None = None,
    word_offsets: Tensor | None = None,
    num_words: Tensor | None = None,
    word_starts: Tensor | None = None,
    allowed_ids: Tensor | None = None,
    num_allowed_ids: Tensor | None = None,
    bitmask: Tensor | None = None,
    mask_starts: Tensor | None = None,
    top_k: Tensor | None = None,
    top_p: Tensor | None = None,
    min_p: Tensor | None = None,
    num_acceptable: Tensor | None = None,
    draft_probs: Tensor | None = None,
    draft_logits: Tensor | None = None,
    num_stop_ids: Tensor | None = None,
    stop_bytes: Tensor | None = None,
    stop_lengths: Tensor | None = None,
    vocab_bytes: Tensor | None = None,
    vocab_offsets: Tensor | None = None,
    top_n: int | None = None,
    thinking_budget: Tensor | None = None,
    turn_starts: Tensor | None = None,
    start_marker: Tensor | None = None,
    end_marker: Tensor | None = None,
    forced_ending: Tensor | None = None,
    block: bool = False,
    mask_rows: Tensor | None = None,
) -> Decoded:
    """The op with its arguments flat. `torch_specops.decode_step_` takes them in groups, and documents them."""
