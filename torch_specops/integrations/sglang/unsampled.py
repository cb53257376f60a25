"""Aborts a request that cannot be sampled, as SGLang does when a grammar rejects a token.

The worker needs a real token, so it gets token 0. The request's `Status` goes to the host with the step's result, at
no further wait, and there the scheduler drops that token and aborts the request.
"""

from http import HTTPStatus
from typing import Any

from torch import Tensor

from torch_specops.integrations._reports import report_unsampled

_NAME = "specops_status"


def attach(logits_output: Any, status: Tensor) -> None:
    logits_output.specops_device_status = status
    # Queued before SGLang's own copies, so the event that follows them covers it.
    setattr(logits_output, _NAME, status.to("cpu", non_blocking=True))


def abort_requests(output_ids: list[list[int]], processor: Any, result: Any, batch: Any) -> None:
    """Follows `resolve_output_ids`, which has waited for the copies and returns the same lists at each call."""
    for holder in (result, result.logits_output):
        if holder is not None and (status := vars(holder).pop(_NAME, None)) is not None:
            for request, tokens, code in zip(batch.reqs, output_ids, status.tolist(), strict=True):
                if code and processor.still_in_batch(request):
                    tokens.clear()
                    _abort(request, code)
            return


def send_to_stages(tensors: dict[str, Tensor], scheduler: Any, result: Any, batch: Any) -> None:
    """Under pipeline parallelism every stage builds its result anew, from the tensors that the last one sends."""
    if (status := getattr(result.logits_output, "specops_device_status", None)) is not None:
        tensors[_NAME] = status


def receive_in_stage(result: Any, scheduler: Any, batch: Any, metadata: Any, received: Any) -> None:
    if (status := received.tensors.get(_NAME)) is not None:
        setattr(result, _NAME, status.cpu())


def _abort(request: Any, status: int) -> None:
    from sglang.srt.managers.req_types import FINISH_ABORT

    message = report_unsampled(request.rid, status)
    request.request_finish(FINISH_ABORT(message, HTTPStatus.INTERNAL_SERVER_ERROR, "InternalServerError"))
