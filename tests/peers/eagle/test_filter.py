"""Our filter against `EagleDraftInput.filter_batch`, and its way in through SGLang's plugin loader."""

import copy
import dataclasses
import functools
import itertools

import pytest
import torch
from sglang.srt import plugins
from sglang.srt.plugins.hook_registry import HookRegistry
from torch.profiler import profile

from tests.peers.eagle.builders import OPTIONAL_FIELDS, EagleDraftInput, draft_input
from torch_specops.integrations.sglang import filter_batch

# Wrapped, because a hook also replaces every module-level name for the function that it replaces.
sglang_filter = functools.partial(EagleDraftInput.filter_batch)
SUBSETS = [subset for size in range(4) for subset in itertools.combinations(OPTIONAL_FIELDS, size)]


def assert_filters_alike(state, *steps, ours=filter_batch):
    mine, theirs = copy.copy(state), copy.copy(state)
    for keep in steps:
        arguments = {"new_indices": torch.tensor(keep, dtype=torch.int64), "new_indices_cpu": keep}
        ours(mine, **arguments)
        sglang_filter(theirs, **arguments)
        assert vars(mine).keys() == vars(theirs).keys()
        for name, expected in vars(theirs).items():
            if isinstance(expected, torch.Tensor):
                torch.testing.assert_close(getattr(mine, name), expected, rtol=0, atol=0)
            else:
                assert getattr(mine, name) is expected, name


@pytest.mark.parametrize("optional", SUBSETS, ids=str)
@pytest.mark.parametrize("keep", [[], [3], [0, 2, 5], [5, 1, 1, 0], list(range(6))], ids=str)
def test_every_mix_of_optional_fields_matches(optional, keep):
    assert_filters_alike(draft_input(6, optional), keep)


def test_no_field_of_the_class_is_treated_differently():
    """Fills every tensor field that the installed class declares, so one that SGLang adds cannot be missed."""
    names = [field.name for field in dataclasses.fields(EagleDraftInput) if "Tensor" in str(field.type)]
    state = EagleDraftInput(**{name: torch.randn(6, 3, 2) for name in names if name != "future_indices"})
    assert {*OPTIONAL_FIELDS, "kv_indices"} < set(names)
    assert_filters_alike(state, [4, 1])


def test_under_overlap_scheduling_only_the_future_indices_move():
    state = dataclasses.replace(draft_input(2, OPTIONAL_FIELDS), future_indices=torch.tensor([9, 4, 7, 1]))
    assert_filters_alike(state, [0, 2, 3], [2])


def test_merged_state_filters_alike_step_after_step():
    state = draft_input(3, OPTIONAL_FIELDS)
    state.merge_batch(draft_input(4, OPTIONAL_FIELDS))
    assert_filters_alike(state, [0, 2, 3, 6], [1, 3], [], [])


def test_fields_that_were_padded_filter_alike():
    state = draft_input(5, OPTIONAL_FIELDS)
    state.pad_batch(lambda field, size: torch.cat([field, field.new_zeros(size - len(field), field.shape[1])]), 8)
    assert len(state.draft_probs) == 8
    assert_filters_alike(state, [4, 0])


def test_both_refuse_a_request_that_a_one_sided_merge_left_without_hidden_states():
    state = draft_input(2, ("hidden_states",))
    state.merge_batch(draft_input(2, ()))
    for function in (filter_batch, sglang_filter):
        with pytest.raises(IndexError):
            function(copy.copy(state), torch.tensor([3]), [3])


@pytest.mark.parametrize(("names", "calls"), [("", 0), ("other", 0), ("other, specops_filter", 1)])
def test_the_hook_is_installed_only_when_named(names, calls, monkeypatch):
    monkeypatch.setenv("SGLANG_PLUGINS", names)
    monkeypatch.setattr(plugins, "_plugins_loaded", False)
    monkeypatch.setattr(EagleDraftInput, "filter_batch", sglang_filter.func)
    HookRegistry.reset()
    plugins.load_plugins()
    with profile() as profiler:
        assert_filters_alike(draft_input(6, OPTIONAL_FIELDS), [5, 2], ours=EagleDraftInput.filter_batch)
    assert [event.name for event in profiler.events()].count("specops::spec_info_filter") == calls
