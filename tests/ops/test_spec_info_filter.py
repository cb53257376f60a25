import pytest

from tests.mutants.declare import mutant
from tests.ops.calls import (
    call,
)

VALID = {"fields": [[10, 20], [[0.5], [1.5]]], "have_ids": [7, 8], "keep_ids": [8, 9, 7]}
LAUNCHES = {"gpu": 1, "npu": 1}


@pytest.mark.parametrize(("state", "have_ids"), [([10, 20], [7, 8]), ([20], [8])])
def test_filter_needs_no_already_filtered_flag(device, state, have_ids):
    assert call("spec_info_filter", device, fields=[state], have_ids=have_ids, keep_ids=[8]) == [[[20]], [8]]


@pytest.mark.parametrize(("keep_ids", "expected"), [([1, 2], [[20, 30], [2, 3]]), ([0, 2], [[10, 30], [1, 3]])])
def test_filter_gathers_every_field(device, keep_ids, expected):
    fields = [[10, 20, 30], [1, 2, 3]]
    assert call("spec_info_filter", device, fields=fields, have_ids=None, keep_ids=keep_ids) == [expected, keep_ids]


@mutant("spec_info_filter", "whole_engine")
def assumed_already_filtered(call):
    """When requests have only left the batch, the state is assumed to be filtered already."""
    fields, ids = call.run()
    only_left = (ids >= 0).all() and all(len(ids) < len(field) for field in call.fields)
    return ([field[: len(ids)] for field in call.fields] if only_left else fields), ids


@mutant("spec_info_filter", "twice_equals_once")
def ids_taken_for_positions(call):
    """Ids are used as positions, so a second filter picks other entries."""
    return call.run(have_ids=None if call.fields else call.have_ids)


@mutant("spec_info_filter")
def field_left_out(call):
    """The last of several fields is cut to size but not gathered."""
    fields, ids = call.run()
    if len(fields) > 1 and len(call.fields[-1]) >= len(ids):
        fields[-1] = call.fields[-1][: len(ids)]
    return fields, ids
