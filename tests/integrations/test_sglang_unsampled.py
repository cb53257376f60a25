"""How a status reaches SGLang's schedulers, without SGLang."""

from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from torch_specops import Status
from torch_specops.integrations.sglang import unsampled


def relayed(result):
    """What another pipeline stage makes of the last one's result."""
    tensors, rebuilt = {}, SimpleNamespace(logits_output=None)
    unsampled.send_to_stages(tensors, None, result, None)
    unsampled.receive_in_stage(rebuilt, None, None, None, SimpleNamespace(tensors=tensors))
    return rebuilt


@pytest.mark.parametrize("arrive", [lambda result: result, relayed], ids=["one stage", "relayed"])
@pytest.mark.parametrize("status", [each for each in Status if each])
def test_only_a_running_request_without_a_token_is_aborted_and_only_once(arrive, status, pretend_installed, caplog):
    pretend_installed("sglang.srt.managers.req_types", FINISH_ABORT=lambda message, code, kind: code)
    fine, failed, gone = requests = [mock.Mock(rid=name) for name in ("fine", "failed", "gone")]
    result, output_ids = SimpleNamespace(logits_output=SimpleNamespace()), [[5, 6], [0], [0]]
    unsampled.attach(result.logits_output, torch.tensor([Status.OK, status, status]))
    result, processor = arrive(result), SimpleNamespace(still_in_batch=lambda request: request is not gone)
    for _ in range(2):
        unsampled.abort_requests(output_ids, processor, result, SimpleNamespace(reqs=requests))
    assert output_ids == [[5, 6], [], [0]]
    failed.request_finish.assert_called_once_with(500)
    assert not fine.request_finish.called and not gone.request_finish.called
    (logged,) = caplog.messages
    assert logged.startswith("torch-specops: request failed ends with an error, because ")
