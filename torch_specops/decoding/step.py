"""Everything between two forward passes, as one call, and how to compile it."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from torch_specops.decoding.batch import Batch, Rows
from torch_specops.ops._processors import PENALTIES
from torch_specops.ops.decode_step import Decoded
from torch_specops.packing import VocabTable
from torch_specops.step import Controls, History, Sampling, Stops, decode_step_


def controls_of(rows: Rows, batch: Batch) -> Controls:
    penalties = {name: getattr(batch, f"{name}_penalty") for name in PENALTIES.arguments()}
    given = batch._asdict() | rows._asdict() | penalties
    # As in transformers, a word may begin in the prompt.
    given["word_starts"] = None if batch.word_tokens is None else torch.zeros_like(batch.lengths)
    return Controls(*(given.get(name) for name in Controls._fields))


def speculative_step(
    logits: Tensor, rows: Rows, batch: Batch, vocab: VocabTable | None, top_n: int | None, processed: bool
) -> Decoded:
    """Constrain the logits, verify the drafts, stop, and extend the histories in place."""
    strings = () if vocab is None else (batch.stop_bytes, batch.stop_lengths, *vocab)
    return decode_step_(
        logits,
        rows.cu_rows,
        rows.drafts,
        History(batch.tokens, batch.lengths, batch.prompt_lengths),
        Sampling(batch.temperature, batch.seeds, batch.top_k, batch.top_p, batch.min_p),
        Stops(batch.min_tokens, batch.max_tokens, batch.stop_ids, *strings),
        controls_of(rows, batch),
        parents=rows.parents,
        top_n=top_n,
        processed_logprobs=processed,
        draft_logits=rows.draft_logits,
        block=rows.block,
        num_prompt_rows=rows.num_prompt_rows,
    )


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
        # Sizes that happen to be 1, or equal, must not be baked in. Each set of processors is a graph of its own.
        with (
            shapes.patch(backed_size_oblivious=True, use_duck_shape=False),  # type: ignore[attr-defined]
            torch._dynamo.config.patch(recompile_limit=256, specialize_float=True),
        ):
            return graph(*args, **kwargs)

    return run
