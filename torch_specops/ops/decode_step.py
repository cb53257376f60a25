from typing import NamedTuple

from torch import Tensor

from torch_specops.ops._call import Output
from torch_specops.ops._checks import STOP_STRING_ARGUMENTS, Args, Sizes, require_beside, require_together
from torch_specops.ops._declare import op
from torch_specops.ops._specs import ints
from torch_specops.ops.token_logprobs import logprob_outputs
from torch_specops.ops.verify_drafts import most_new_tokens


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


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    for group in (("bias_ids", "bias"), ("word_tokens", "word_offsets"), ("bitmask", "mask_starts")):
        require_together(args, *group)
    require_together(args, *STOP_STRING_ARGUMENTS)
    require_beside(args, "bias_ids", "num_bias_ids")
    require_beside(args, "allowed_ids", "num_allowed_ids")
    require_beside(args, "word_tokens", "num_words", "word_starts")
    batch, width, top_n = size["B"], most_new_tokens(args, size), args["top_n"]
    return {
        **dict.fromkeys(Decoded._fields, Output((batch,))),
        **dict.fromkeys(("new_tokens", "path"), Output((batch, width))),
        **(logprob_outputs(batch, 0, 0) if top_n is None else logprob_outputs(batch, width, top_n)),
    }


@op(
    _outputs,
    writes=["tokens", "lengths"],
    differentiates=["logits"],
    bias_ids=ints("P n"),
    num_bias_ids=ints("P"),
    word_starts=ints("S"),
    allowed_ids=ints("P allowed"),
    num_allowed_ids=ints("P"),
)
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
) -> Decoded:
    """The op with its arguments flat. `torch_specops.decode_step_` takes them in groups, and documents them."""
