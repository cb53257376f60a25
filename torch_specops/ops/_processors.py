"""The logits processors: their ops, and one record for each, in the order in which the step applies them.

Each backend writes this order again in its own step, and `tests/ops/test_processors.py` holds it to the records.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch

import torch_specops.reference as reference
from torch_specops.ops._checks import Args, Sizes, require_beside, require_one_of, require_together
from torch_specops.ops._declare import OPS, op


def _check_masks(args: Args, size: Sizes) -> None:
    require_one_of(args, "mask_starts", "mask_rows")


def _check_tree(args: Args, size: Sizes) -> None:
    require_beside(args, "parents", "drafts")


apply_logit_bias_ = op(reference.apply_logit_bias_, writes=["logits"])
apply_penalties_ = op(reference.apply_penalties_, writes=["logits"])
apply_bad_words_ = op(reference.apply_bad_words_, writes=["logits"])
apply_allowed_tokens_ = op(reference.apply_allowed_tokens_, writes=["logits"])
apply_grammar_bitmask_ = op(reference.apply_grammar_bitmask_, _check_masks, writes=["logits"])
apply_thinking_budget_ = op(reference.apply_thinking_budget_, writes=["logits"])
apply_min_tokens_ = op(reference.apply_min_tokens_, _check_tree, writes=["logits"])
apply_top_k_top_p_ = op(reference.apply_top_k_top_p_, writes=["logits"])


class Processor(NamedTuple):
    """Arguments have their names in the step."""

    op: str
    together: tuple[str, ...] = ()
    """These come together or not at all."""
    optional: tuple[str, ...] = ()
    """These need `together`. Where that is empty, any one of them switches the processor on."""
    either: tuple[str, ...] = ()
    """Two forms of one argument: `together` needs just one of them."""
    renamed: tuple[tuple[str, str], ...] = ()
    """(name in the step, name in the op), where they differ."""
    counted: tuple[tuple[str, str], ...] = ()
    """(list, its count): columns past the count are padding."""
    only_bans: bool = True
    """False if it computes logits, which may then need more precision than the caller's dtype has."""

    # A method, since torch 2.10 cannot trace a named tuple's property.
    def arguments(self) -> tuple[str, ...]:
        return self.together + self.optional + self.either

    def is_on(self, step: Args) -> bool:
        return any(step.get(name) is not None for name in self.together or self.optional)

    def check(self, step: Args) -> None:
        if self.together:
            require_together(step, *self.together)
            require_beside(step, self.together[0], *self.optional, *self.either)
        if self.either and self.is_on(step):
            require_one_of(step, *self.either)

    def call_in(self, step: Args) -> Args:
        """The arguments of the separate op."""
        given = step | {own: step[name] for name, own in self.renamed if step.get(name) is not None}
        # An op that takes drafts only to walk a tree refuses them for a chain.
        if "drafts" not in _REQUIRED[self.op] and step.get("parents") is None:
            given["drafts"] = None
        return {name: given[name] for name in _PARAMETERS[self.op] if given.get(name) is not None}


PENALTIES = Processor("apply_penalties_", optional=("repetition", "frequency", "presence"), only_bans=False)
# The fields of `Controls`, and `mask_rows`.
# Each needs only a token's own logit, so a shard of the vocabulary can apply it alone.
CONTROLS = (
    Processor(
        "apply_logit_bias_",
        ("bias_ids", "bias"),
        ("num_bias_ids",),
        renamed=(("bias_ids", "token_ids"), ("num_bias_ids", "num_ids")),
        counted=(("bias_ids", "num_bias_ids"), ("bias", "num_bias_ids")),
        only_bans=False,
    ),
    PENALTIES,
    Processor(
        "apply_bad_words_",
        ("word_tokens", "word_offsets"),
        ("num_words", "word_starts"),
        renamed=(("word_starts", "prompt_lengths"),),
    ),
    Processor(
        "apply_allowed_tokens_",
        ("allowed_ids",),
        ("num_allowed_ids",),
        renamed=(("allowed_ids", "token_ids"), ("num_allowed_ids", "num_ids")),
        counted=(("allowed_ids", "num_allowed_ids"),),
    ),
    Processor("apply_grammar_bitmask_", ("bitmask",), either=("mask_starts", "mask_rows")),
    Processor(
        "apply_thinking_budget_", ("thinking_budget", "turn_starts", "start_marker", "end_marker"), ("forced_ending",)
    ),
)
# These two look at the whole row that the others leave. Their arguments are in `Stops` and in `Sampling`.
MIN_TOKENS = Processor(
    "apply_min_tokens_", ("min_tokens", "stop_ids"), ("num_stop_ids",), counted=(("stop_ids", "num_stop_ids"),)
)
FILTERS = Processor("apply_top_k_top_p_", optional=("top_k", "top_p", "min_p"))
PROCESSORS = (*CONTROLS, MIN_TOKENS, FILTERS)

_PARAMETERS = {each.op: tuple(OPS[each.op].defaults) for each in PROCESSORS}
_REQUIRED = {each.op: OPS[each.op].required for each in PROCESSORS}


def process_(step: Args, processors: Sequence[Processor]) -> None:
    """Apply the separate ops to `step["logits"]`. `MIN_TOKENS` needs `num_generated` beside the step's arguments."""
    for processor in processors:
        if processor.is_on(step):
            getattr(torch.ops.specops, processor.op)(**processor.call_in(step))
