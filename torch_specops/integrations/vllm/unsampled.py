"""Ends a request that cannot be sampled with vLLM's `finish_reason="error"`.

The worker's tables need a real token, so they get token 0. The request's `Status` goes to the host with the step's
tokens, at no further wait, and on to the scheduler, which drops that token and ends the request.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from torch_specops.integrations._reports import report_unsampled, warn_once
from torch_specops.integrations.vllm.hooks import vllm_module, wrap

# vLLM verifies a large batch in chunks, and these are the statuses of those so far.
_chunks: ContextVar[list[Tensor]] = ContextVar("chunks")
# More than any request's rejected drafts.
_STATUS_UNIT = 2**16


class Placeholder(list[int]):
    """Token 0, in the place of a request's sampled tokens."""

    def __init__(self, status: int) -> None:
        super().__init__([0])
        self.status = status


def install_in_scheduler() -> None:
    # vllm-ascend puts a subclass under this name, from which its other schedulers need not derive.
    classes, name = vllm_module("core.sched.scheduler").Scheduler.__mro__, "_update_request_with_output"
    wrap(next(each for each in reversed(classes) if name in vars(each)), name, _end_request)


def install_in_worker() -> None:
    wrap(vllm_module("worker.gpu.spec_decode.rejection_sampler").RejectionSampler, "__call__", _collect_chunks)
    wrap(vllm_module("worker.gpu.model_runner"), "gather_sampler_output", _gather_from_ranks)
    output = vllm_module("worker.gpu.async_utils").AsyncOutput
    wrap(output, "__init__", _start_copy)
    wrap(output, "get_output", _mark_placeholders)


def attach(sampler_output: Any, status: Tensor) -> None:
    # vLLM's `SamplerOutput` has slots, and takes no further attribute.
    sampler_output.sampled_token_ids.specops_status = status


def note_chunk(status: Tensor) -> None:
    if (chunks := _chunks.get(None)) is None:
        warn_once("without install_rejection_sampler(), rejection_sample cannot end a request that has no token")
    else:
        chunks.append(status)


def _attached(sampler_output: Any) -> Tensor | None:
    """None if vLLM's own code sampled."""
    return getattr(sampler_output.sampled_token_ids, "specops_status", None)


def _collect_chunks(vllms: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    chunks: list[Tensor] = []
    before = _chunks.set(chunks)
    try:
        output = vllms(*args, **kwargs)
    finally:
        _chunks.reset(before)
    if chunks:
        attach(output, torch.cat(chunks))
    return output


def _gather_from_ranks(vllms: Callable[..., Any], local: Any, *args: Any, **kwargs: Any) -> Any:
    """In batch-sharded sampling the statuses cross the ranks in the high bits of `num_rejected`."""
    if local is not None and (status := _attached(local)) is not None:
        local.num_rejected = local.num_rejected + status * _STATUS_UNIT
    output = vllms(local, *args, **kwargs)
    attach(output, output.num_rejected // _STATUS_UNIT)
    output.num_rejected %= _STATUS_UNIT
    return output


def _start_copy(
    vllms: Callable[..., None], self: Any, model_runner_output: Any, sampler_output: Any, *args: Any, **kwargs: Any
) -> None:
    # Queued before vLLM's own copies, so the event that follows them covers it.
    status = _attached(sampler_output)
    self.specops_status = None if status is None else status.to("cpu", non_blocking=True)
    vllms(self, model_runner_output, sampler_output, *args, **kwargs)


def _mark_placeholders(vllms: Callable[..., Any], self: Any) -> Any:
    output = vllms(self)
    if self.specops_status is not None:
        for place, status in enumerate(self.specops_status.tolist()):
            # A chunk of a prompt is owed no token.
            if status and output.sampled_token_ids[place]:
                output.sampled_token_ids[place] = Placeholder(status)
    return output


def _end_request(
    vllms: Callable[..., Any], scheduler: Any, request: Any, tokens: list[int], *args: Any, **kwargs: Any
) -> Any:
    """Returns (the tokens kept, whether the request ends). vLLM does the same for a token that a grammar rejects."""
    if not isinstance(tokens, Placeholder):
        return vllms(scheduler, request, tokens, *args, **kwargs)
    request.status, request.resumable = vllm_module("request").RequestStatus.FINISHED_ERROR, False
    request.stop_reason = report_unsampled(request.request_id, tokens.status)
    return [], True
