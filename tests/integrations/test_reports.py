from unittest import mock

import torch

from torch_specops import Status
from torch_specops.integrations import _reports

t = torch.tensor


def requests_in(caplog):
    return [message.split()[2] for message in caplog.messages]


def test_only_a_request_that_got_fewer_tokens_than_it_is_owed_is_reported(caplog):
    status = t([Status.OK, Status.ALL_BANNED, Status.ALL_BANNED, Status.NOT_FINITE])
    _reports.Unsampled().report(status, t([1, 2, 0, 0]), t([1, 2, 0, 1]), ["fine", "later-row", "chunk", "failed"])
    assert requests_in(caplog) == ["failed"]


def test_a_request_that_keeps_failing_is_reported_once(caplog):
    unsampled = _reports.Unsampled()
    for ids in (["a"], ["b", "a"], ["a"]):
        unsampled.report(torch.ones(len(ids), dtype=torch.int32), torch.zeros(len(ids)), 1, ids)
    assert requests_in(caplog) == ["a", "b"]


def test_a_devices_statuses_are_read_only_once_they_have_arrived(caplog, monkeypatch):
    events = [mock.Mock(**{"query.return_value": False}) for _ in range(3)]
    monkeypatch.setattr(_reports, "_mark", mock.Mock(side_effect=events))
    unsampled = _reports.Unsampled()
    for name in "ab":
        unsampled.report(t([1]), t([0]), 1, [name])
    assert caplog.messages == []
    events[0].query.return_value = events[1].query.return_value = True
    unsampled.report(t([1]), t([0]), 1, ["c"])
    assert requests_in(caplog) == ["a", "b"]
