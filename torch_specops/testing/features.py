"""The kinds of input that a caller can switch off."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import torch

from torch_specops.ops._processors import CONTROLS
from torch_specops.testing.calls import OPS, parameters_of

FEATURES = {
    "int32": "int32 arguments",
    "int64": "int64 arguments (seeds are then int32 too)",
    "int32_results": "results must be int32, not int64",
    "float16": "fp16 logits and parameters",
    "bfloat16": "bf16 logits and parameters",
    "float64": "fp64 parameters",
    "strides": "sliced, transposed and expanded views",
    "garbage": "NaN and extreme values in padding",
    "empty": "batches with no request, and dimensions of width 0",
    "prefill": "requests with no sampling row",
    "padding_rows": "logits rows that no request owns",
    "negative_slots": "padding requests",
    "shared_slots": "several requests that read one slot",
    "negative_drafts": "-1 among a request's drafts",
    "out_of_vocabulary": "token ids past the vocabulary",
    "huge_integers": "limits and ids at or past the end of int32",
    "non_finite": "rows with NaN or +inf, and rows that are all -inf",
    "ties": "equal logits",
    "greedy": "temperatures below 1e-5",
    "sampling": "temperatures from 1e-5 up",
    "noise": "random draws equal ours for the same seed (else only their distribution must)",
    "stop_strings": "the six tensors from `stop_bytes` to `lengths`",
}
# Switching off a keyword on the right switches off the one on the left.
_NEEDS = {
    "stop_strings": ("stop_bytes", "stop_lengths", "vocab_bytes", "vocab_offsets", "tokens", "lengths"),
    "flat_drafts": ("k",),
    **{each.together[0]: each.together[1:] + each.either[:1] for each in CONTROLS if each.together},
    "temperature": ("seeds",),
    "checkpoints": ("computed", "interval"),
    "states": ("transitions", "guesses", "vocab_bytes", "vocab_offsets"),
    "prompt": ("num_prompt_rows",),
}


def names_in(names: Iterable[str]) -> list[str]:
    """A lone string is one name, not a list of letters."""
    return [names] if isinstance(names, str) else list(names)


def lacking(op: str, without: Iterable[str], function: Callable[..., Any] | None = None) -> frozenset[str]:
    """The features and keywords to leave out: those named, and the keywords that `function` does not take."""
    if op not in OPS:
        raise ValueError(f"there is no op {op!r}; the ops are {', '.join(OPS)}")
    lacks, keywords = set(names_in(without)), parameters_of(op, keywords=True)
    # Any op's keyword is accepted, so that one list can describe a whole backend.
    if unknown := lacks.difference(FEATURES, *(parameters_of(other, keywords=True) for other in OPS)):
        raise ValueError(
            f"cannot switch off {', '.join(sorted(unknown))}; {op} has {', '.join([*keywords, *FEATURES])}"
        )
    for pair in (("int32", "int64"), ("greedy", "sampling")):
        if lacks.issuperset(pair):
            raise ValueError(f"cannot switch off both {' and '.join(pair)}")
    if function is not None and (taken := _keywords_taken(op, function)) is not None:
        lacks.update(set(keywords) - taken)
    lacks.update(name for name, needs in _NEEDS.items() if lacks.intersection(needs, keywords))
    return frozenset(lacks)


def schema_of(function: Callable[..., Any]) -> torch.FunctionSchema | None:
    """The schema of a torch op, whether it is given as a packet, an overload or the result of `custom_op`."""
    overload = getattr(function, "_opoverload", None) or getattr(function, "default", function)
    schema = getattr(overload, "_schema", None)
    return schema if isinstance(schema, torch.FunctionSchema) else None


def _keywords_taken(op: str, function: Callable[..., Any]) -> set[str] | None:
    """None if the function takes any keyword, or does not say."""
    if schema := schema_of(function):
        return {argument.name for argument in schema.arguments}
    try:
        signature = inspect.signature(function)
    except ValueError:
        return None
    required = parameters_of(op, keywords=False)
    try:
        by_position = signature.bind(*required).arguments
    except TypeError as error:
        raise TypeError(f"the function for {op} must take {', '.join(required)} by position: {error}") from None
    if any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values()):
        return None
    return signature.parameters.keys() - by_position.keys()
