"""Tidies a failing call after hypothesis has shrunk its structure. Every step keeps the call valid."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from torch_specops.testing.calls import Args, batch_size, parameters_of, plain_form, take, without
from torch_specops.testing.padding import fill_padding
from torch_specops.testing.search import Failure, error_of
from torch_specops.testing.subject import Subject, differs, map_tensors, tensors_of
from torch_specops.testing.views import memory_of

# Leaving one of these out turns no padding into data.
_DISPENSABLE = (
    *(
        "top_k",
        "top_p",
        "min_p",
        "repetition",
        "frequency",
        "presence",
        "num_acceptable",
        "draft_logits",
        "draft_probs",
    ),
    *("max_drafts", "max_len", "latest", "periodic", "drafts_per_match", "scaled_logits", "top_n", "block"),
)
_CONTROLS_OF_STEP = (
    ("bias_ids", "bias", "num_bias_ids"),
    ("word_tokens", "word_offsets", "num_words", "word_starts"),
    ("allowed_ids", "num_allowed_ids"),
    ("bitmask", "mask_starts"),
    ("stop_bytes", "stop_lengths", "vocab_bytes", "vocab_offsets"),
)


def simplify(subject: Subject, failure: Failure, test: Callable[[Args], None], steps: int) -> Failure:
    """Take each simpler call that still fails, until none does or the steps are spent."""
    while True:
        size = _size(failure.example)
        for args in _simpler(subject, failure.example):
            if _size(args) >= size:
                continue
            if (steps := steps - 1) < 0:
                return failure
            if (error := error_of(test, args)) and type(error) is type(failure.error):
                failure = Failure(args, error)
                break
        else:
            return failure


def _size(args: Args) -> int:
    """About how much there is to read: arguments, entries, changes of value, digits, odd dtypes and strides."""
    size = 10 * len(args)
    for tensor in tensors_of(args).values():
        values = tensor.flatten()
        size += 10 + len(values) + int(differs(values[1:], values[:-1]).sum()) + int((values != 0).sum())
        size += (tensor.dtype not in (torch.int64, torch.float32)) + (memory_of(tensor).numel() != len(values))
        if tensor.is_floating_point():
            size += sum(int(differs(values, values.round(decimals=digits)).sum()) for digits in (0, 1))
    return size


def _simpler(subject: Subject, args: Args) -> Iterator[Args]:
    op, requests = subject.op, range(batch_size(args))
    yield from (take(op, args, [request]) for request in requests[:9])
    yield from (take(op, args, [*requests[:request], *requests[request + 1 :]]) for request in requests[1:9])
    if len(requests) > 1:
        yield take(op, args, requests[1:])
    if batch_size(plain := plain_form(op, args)):
        yield plain
    yield map_tensors(args, lambda tensor: tensor.clone(memory_format=torch.contiguous_format))
    yield fill_padding(op, args, torch.zeros_like)
    yield from (
        without(args, name, *["block"] * name.startswith("draft_"))
        for name in parameters_of(op, keywords=True)
        if name in _DISPENSABLE and name in args
    )
    yield from (without(args, *group) for group in _CONTROLS_OF_STEP if op == "decode_step_" and group[0] in args)
    if "num_prompt_rows" in args and not args["num_prompt_rows"].any() and not args.get("prompt"):
        yield without(args, "num_prompt_rows")
    if len(args.get("fields", ())) > 1:
        yield from (args | {"fields": [field]} for field in args["fields"])
    for name, value in args.items():
        if isinstance(value, Tensor):
            yield from (args | {name: simpler} for simpler in _simpler_tensors(name, value, subject.lacks))


def _simpler_tensors(name: str, tensor: Tensor, lacks: frozenset[str]) -> Iterator[Tensor]:
    if tensor.dtype == torch.int32 and name not in ("bitmask", "table") and "int64" not in lacks:
        yield tensor.long()
    if tensor.is_floating_point():
        yield tensor.float()
    if name == "temperature":
        yield torch.full_like(tensor, "sampling" not in lacks)
    if name in ("seeds", "seq_lens") or (name in ("logits", "logprobs") and "ties" not in lacks):
        yield torch.zeros_like(tensor)
    if name in ("logits", "logprobs", "draft_logits") and "ties" not in lacks:
        yield tensor.round() + 0.0
        yield tensor.round(decimals=1)
