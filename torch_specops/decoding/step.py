"""Everything between two forward passes, as ops that compile into one graph."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from torch_specops.ops.append_tokens import append_tokens_
from torch_specops.ops.apply_allowed_tokens import apply_allowed_tokens_
from torch_specops.ops.apply_bad_words import apply_bad_words_
from torch_specops.ops.apply_grammar_bitmask import apply_grammar_bitmask_
from torch_specops.ops.apply_logit_bias import apply_logit_bias_
from torch_specops.ops.apply_min_tokens import apply_min_tokens_
from torch_specops.ops.apply_penalties import apply_penalties_
from torch_specops.ops.apply_top_k_top_p import apply_top_k_top_p_
from torch_specops.ops.check_stop import StopCheck, check_stop
from torch_specops.ops.grammar_reject_drafts import grammar_reject_drafts
from torch_specops.ops.token_logprobs import Logprobs, token_logprobs
from torch_specops.ops.verify_drafts import Verified, verify_drafts
from torch_specops.packing import VocabTable
from torch_specops.snapshot import snapshot_rows
from torch_specops.spec_info import SpecInfo


class Batch(NamedTuple):
    """The running requests, one entry each, named as the ops name them. A control that is off is None."""

    ids: Tensor
    tokens: Tensor
    lengths: Tensor
    prompt_lengths: Tensor
    min_tokens: Tensor
    max_tokens: Tensor
    stop_ids: Tensor
    temperature: Tensor
    seeds: Tensor
    top_k: Tensor | None = None
    top_p: Tensor | None = None
    min_p: Tensor | None = None
    stop_bytes: Tensor | None = None
    stop_lengths: Tensor | None = None
    repetition_penalty: Tensor | None = None
    frequency_penalty: Tensor | None = None
    presence_penalty: Tensor | None = None
    word_tokens: Tensor | None = None
    word_offsets: Tensor | None = None
    bias_ids: Tensor | None = None
    bias: Tensor | None = None
    allowed_ids: Tensor | None = None

    def filter(self, keep_ids: Tensor) -> "Batch":
        kept = SpecInfo(**self._asdict()).filter(keep_ids)
        fields: dict[str, Any] = kept.fields
        return Batch(kept.ids, **fields)


class Rows(NamedTuple):
    """What the rows of one forward pass's logits stand for."""

    cu_rows: Tensor
    drafts: Tensor
    num_prompt_rows: Tensor | None = None
    bitmask: Tensor | None = None
    mask_starts: Tensor | None = None


class Step(NamedTuple):
    verified: Verified
    stop: StopCheck
    logprobs: Logprobs | None


def speculative_step(logits: Tensor, rows: Rows, batch: Batch, vocab: VocabTable | None, top_n: int | None) -> Step:
    """Constrain the logits, verify the drafts, stop, and extend the histories in place."""
    cu_rows, drafts, prompt_rows = rows.cu_rows, rows.drafts, rows.num_prompt_rows
    tokens, lengths = batch.tokens, batch.lengths
    num_generated = lengths - batch.prompt_lengths
    raw = None if top_n is None else _raw_sampling_rows(logits, rows)

    constrain_(logits, rows, batch, num_generated)
    cuts = {"top_k": batch.top_k, "top_p": batch.top_p, "min_p": batch.min_p}
    if any(cut is not None for cut in cuts.values()):
        apply_top_k_top_p_(logits, cu_rows, batch.temperature, **cuts, num_prompt_rows=prompt_rows)

    limit = None
    if rows.bitmask is not None and rows.mask_starts is not None:
        limit = grammar_reject_drafts(drafts, drafts, rows.bitmask, rows.mask_starts)
    sampling = batch.temperature, batch.seeds, lengths
    verified = verify_drafts(logits, cu_rows, drafts, *sampling, num_acceptable=limit, num_prompt_rows=prompt_rows)

    strings: dict[str, Any] = {}
    if vocab is not None:
        strings = {"stop_bytes": batch.stop_bytes, "stop_lengths": batch.stop_lengths, **vocab._asdict()}
        strings |= {"tokens": tokens, "lengths": lengths}
    rules = num_generated, batch.min_tokens, batch.max_tokens, batch.stop_ids
    stop = check_stop(verified.new_tokens, verified.num_new, *rules, **strings)

    logprobs = None
    if raw is not None and top_n is not None:
        logprobs = token_logprobs(*raw, verified.new_tokens, top_n, num_tokens=stop.num_kept)
    append_tokens_(tokens, lengths, verified.new_tokens, stop.num_kept)
    return Step(verified, stop, logprobs)


def constrain_(logits: Tensor, rows: Rows, batch: Batch, num_generated: Tensor) -> None:
    """Apply the biases, penalties and bans. min_tokens is last, because it must see what the others left."""
    layout, skip = (logits, rows.cu_rows), rows.num_prompt_rows
    history = batch.tokens, batch.lengths
    if batch.bias_ids is not None and batch.bias is not None:
        apply_logit_bias_(*layout, batch.bias_ids, batch.bias, num_prompt_rows=skip)
    penalties: dict[str, Any] = {
        "repetition": batch.repetition_penalty,
        "frequency": batch.frequency_penalty,
        "presence": batch.presence_penalty,
    }
    if any(penalty is not None for penalty in penalties.values()):
        apply_penalties_(*layout, *history, batch.prompt_lengths, rows.drafts, **penalties, num_prompt_rows=skip)
    if batch.word_tokens is not None and batch.word_offsets is not None:
        # As in transformers, a word may begin in the prompt.
        starts, words = torch.zeros_like(batch.lengths), (batch.word_tokens, batch.word_offsets)
        apply_bad_words_(*layout, *history, starts, rows.drafts, *words, num_prompt_rows=skip)
    if batch.allowed_ids is not None:
        apply_allowed_tokens_(*layout, batch.allowed_ids, num_prompt_rows=skip)
    if rows.bitmask is not None and rows.mask_starts is not None:
        apply_grammar_bitmask_(*layout, rows.bitmask, rows.mask_starts, num_prompt_rows=skip)
    apply_min_tokens_(*layout, num_generated, batch.min_tokens, batch.stop_ids, num_prompt_rows=skip)


def _raw_sampling_rows(logits: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
    # The fixed width of `drafts` bounds the sampling rows, however many prompt rows there are.
    bound = torch.sym_min(logits.shape[0], rows.drafts.shape[0] * (rows.drafts.shape[1] + 1))
    everyone = rows.drafts.new_ones(rows.drafts.shape[0], dtype=torch.bool)
    return snapshot_rows(logits, rows.cu_rows, everyone, bound, num_prompt_rows=rows.num_prompt_rows)


_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def compiled(step: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """The step as one graph that serves every batch size and number of rows."""
    from torch.fx.experimental import _config as shapes

    graph = torch.compile(step, fullgraph=True, dynamic=True)

    @functools.wraps(step)
    def run(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        # A view would be guarded on the tensor that it was cut from; `detach` forgets that and copies nothing.
        args, kwargs = tree_map_only(Tensor, Tensor.detach, (args, kwargs))
        # Sizes that happen to be 1, or equal, must not be baked in. Each set of controls is a graph of its own.
        with (
            shapes.patch(backed_size_oblivious=True, use_duck_shape=False),  # type: ignore[attr-defined]
            torch._dynamo.config.patch(recompile_limit=256, specialize_float=True),
        ):
            return graph(*args, **kwargs)

    return run
