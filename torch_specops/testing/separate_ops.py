"""The step as the separate ops. `values` holds the step's arguments, and may hold more."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from torch_specops.ops._processors import MIN_TOKENS, PROCESSORS, Processor
from torch_specops.reference.apply_min_tokens import with_fp32_masks
from torch_specops.testing.calls import Args, parameters_of, without
from torch_specops.testing.subject import Results

Ops = Callable[[str, Args], Results]


def taken_by(op: str, values: Args) -> Args:
    return {name: values[name] for name in parameters_of(op) if values.get(name) is not None}


def call(ops: Ops, op: str, values: Args, **more: Any) -> Results:
    """Run an op on those of the values that it takes."""
    return ops(op, taken_by(op, values | more))


def with_counts(plain: Args) -> Args:
    """A plain call of the step, and the two counts that the step works out for itself."""
    return plain | {"seq_lens": plain["lengths"], "num_generated": plain["lengths"] - plain["prompt_lengths"]}


def in_fp32(values: Args) -> Args:
    """The step edits in fp32, where a separate op rounds to the logits' dtype."""
    return values | {"logits": values["logits"].float(), "given_dtype": values["logits"].dtype}


def processed(ops: Ops, values: Args, processors: Sequence[Processor]) -> Args:
    """Takes the values from `in_fp32`, and gives them with other logits."""
    for processor in (each for each in processors if each.is_on(values)):
        logits = values["logits"]
        # To `min_tokens`, what was a mask in the caller's dtype still is one.
        seen = with_fp32_masks(logits, values["given_dtype"]) if processor is MIN_TOKENS else logits
        changed = ops(processor.op, processor.call_in(values | {"logits": seen}))["logits"]
        values = values | {"logits": logits.where(changed == seen, changed)}
    return values


def sample(ops: Ops, values: Args, processors: Sequence[Processor] = PROCESSORS) -> Results:
    """From the raw logits to the results of verification and of the stop rules."""
    values = processed(ops, in_fp32(values), processors)
    verified = call(ops, "verify_tree" if "parents" in values else "verify_drafts", values)
    return verified | stop(ops, values | verified)


def stop(ops: Ops, values: Args) -> Results:
    return call(ops, "check_stop", values if "stop_bytes" in values else without(values, "tokens", "lengths"))


def kept_of(sampled: Results) -> Results:
    """The step's integer results, from those of `sample`."""
    columns = torch.arange(sampled["new_tokens"].shape[1], dtype=torch.int32)
    uncut = {"new_tokens": sampled["new_tokens"], "path": sampled.get("path", columns)}
    cut = {name: torch.where(columns < sampled["num_kept"][:, None], value, -1) for name, value in uncut.items()}
    return without(sampled, "num_new") | cut


def scoring_call(values: Args, kept: Results) -> Args:
    """The call of `token_logprobs` that scores what the step kept, on the logits in `values`."""
    columns = slice(None if "top_n" in values else 0)
    scored = {"token_ids": kept["new_tokens"][:, columns], "path": kept["path"][:, columns]}
    unscaled = {} if values.get("processed_logprobs") else {"temperature": None}
    return taken_by("token_logprobs", {"top_n": 0} | values | scored | unscaled)


def whole_step(ops: Ops, plain: Args) -> Results:
    values = processed(ops, in_fp32(with_counts(plain)), PROCESSORS)
    kept = kept_of(sample(ops, values, ()))
    appended = call(ops, "append_tokens_", plain | kept, num_new=kept["num_kept"])
    scores = ops("token_logprobs", scoring_call(values if plain.get("processed_logprobs") else plain, kept))
    return kept | scores | appended
