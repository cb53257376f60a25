"""Compiles the accelerator kernels before the first request arrives."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_specops.backends import backend_for
from torch_specops.ops import OP_NAMES

_Call = tuple[str, dict[str, Any]]
# A GPU has one set of kernels for rows that it can read 16 bytes at a time, and one for all others.
_ALIGNED_VOCAB, _ODD_VOCAB = 8, 7


def warmup(
    device: torch.device | str,
    dtype: torch.dtype,
    *,
    draft_dtype: torch.dtype | None = None,
    parameter_dtype: torch.dtype = torch.float32,
    fields: Sequence[Tensor] = (),
    ops: Iterable[str] | None = None,
) -> None:
    """Compile and load the kernels for these dtypes, so that no later call waits for the compiler.

    On a GPU this covers every batch size, length, vocabulary, draft count and stride, int32 and int64 in any mix,
    and any choice of optional arguments. Call it once for each device and set of dtypes, outside graph capture. The
    CPU's kernels are compiled already, so there it does nothing.

    Args:
        device: where the ops will run.
        dtype: the logits' dtype.
        draft_dtype: that of `draft_probs` or `draft_logits`, if `verify_drafts` will get either.
        parameter_dtype: that of temperatures, top-p, min-p, penalties and biases. Beam scores are taken to be fp32.
        fields: an example of `spec_info_filter`'s fields. Not needed for up to 7 whose entries are contiguous.
        ops: the names of the ops to prepare. Default: all.

    Example:
        >>> warmup("cpu", torch.bfloat16, ops=["ngram_propose", "verify_drafts"])
    """
    device, wanted = torch.device(device), set(OP_NAMES if ops is None else ops)
    if unknown := sorted(wanted - set(OP_NAMES)):
        raise ValueError(f"warmup: there is no op named {', '.join(unknown)}; the ops are {', '.join(OP_NAMES)}")
    if backend_for(device.type) in ("cpu", "reference"):
        return
    calls = [*_integer_calls(device, fields)]
    for vocab in (_ALIGNED_VOCAB, _ODD_VOCAB):
        calls += _logits_calls(torch.zeros(1, vocab, dtype=dtype, device=device), draft_dtype, parameter_dtype)
    for op, args in calls:
        if op in wanted:
            getattr(torch.ops.specops, op)(**args)


def _ints(device: torch.device, **values: list[Any]) -> dict[str, Tensor]:
    return {name: torch.tensor(value, dtype=torch.int32, device=device) for name, value in values.items()}


def _integer_calls(device: torch.device, fields: Sequence[Tensor]) -> Iterator[_Call]:
    history, new = _ints(device, tokens=[[0]], lengths=[0]), _ints(device, new_tokens=[[0]], num_new=[0])
    yield "append_tokens_", history | new
    yield "ngram_propose", {**history, "min_n": 1, "max_n": 1, "k": 1}
    yield "grammar_reject_drafts", _ints(device, drafts=[[0]], grammar_drafts=[[0]], bitmask=[[1]], mask_starts=[0])
    yield "grammar_invalid_drafts", {**_ints(device, cu_rows=[0, 1], num_acceptable=[0]), "num_rows": 1}
    yield "check_stop", new | _ints(device, num_generated=[0], min_tokens=[0], max_tokens=[1], stop_ids=[[0]])
    ids = _ints(device, have_ids=[0], keep_ids=[0])
    yield "spec_info_filter", {**ids, "fields": []}
    # The kernel follows from the number of fields, in powers of two, and from the least contiguous of them.
    for field, bits in itertools.product(fields, range(len(fields).bit_length())):
        yield "spec_info_filter", {**ids, "have_ids": None, "fields": [field] * 2**bits}


def _logits_calls(logits: Tensor, draft_dtype: torch.dtype | None, parameter_dtype: torch.dtype) -> Iterator[_Call]:
    device = logits.device
    one = torch.ones(1, dtype=parameter_dtype, device=device)
    rows = {"logits": logits, **_ints(device, cu_rows=[0, 1])}
    context = rows | _ints(device, tokens=[[0]], lengths=[0], prompt_lengths=[0], drafts=[[0]])
    listed = rows | _ints(device, token_ids=[[0]])
    stops = _ints(device, num_generated=[0], min_tokens=[0], stop_ids=[[0]])
    yield "apply_grammar_bitmask_", rows | _ints(device, bitmask=[[1]], mask_starts=[0])
    yield "apply_allowed_tokens_", listed
    yield "apply_logit_bias_", listed | {"bias": one[None]}
    yield "apply_bad_words_", context | _ints(device, word_tokens=[[1]], word_offsets=[[0, 1]])
    yield "apply_min_tokens_", rows | stops
    yield "token_logprobs", {**listed, "top_n": 1}
    beam = {"logprobs": logits, "beam_scores": one[None].float(), **_ints(device, max_tokens=[1])}
    yield "beam_candidates", beam | stops
    # An absent parameter counts as fp32, so with another dtype each choice of them is a kernel of its own.
    for names in _subsets("repetition", "frequency", "presence"):
        yield "apply_penalties_", context | dict.fromkeys(names, one)
    for names in _subsets("top_p", "min_p"):
        yield "apply_top_k_top_p_", rows | _ints(device, top_k=[1]) | dict.fromkeys(("temperature", *names), one)
    verify = rows | _ints(device, drafts=[[0]], seeds=[0], seq_lens=[0]) | {"temperature": one}
    yield "verify_drafts", verify
    if draft_dtype is not None:
        for name in ("draft_probs", "draft_logits"):
            yield "verify_drafts", verify | {name: torch.zeros_like(logits[None], dtype=draft_dtype)}


def _subsets(*names: str) -> Iterator[tuple[str, ...]]:
    for count in range(len(names) + 1):
        yield from itertools.combinations(names, count)
