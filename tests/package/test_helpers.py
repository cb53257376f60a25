import pytest
import torch
from torch.utils import _pytree as pytree

import torch_specops as specops
from torch_specops import SpecInfo


def test_cu_rows_from_a_list_or_a_tensor():
    for counts in ([2, 0, 3], torch.tensor([2, 0, 3])):
        cu_rows = specops.cu_rows_from_counts(counts)
        assert (cu_rows.tolist(), cu_rows.dtype) == ([0, 2, 2, 5], torch.int32)
    assert specops.cu_rows_from_counts([]).tolist() == [0]


def test_empty_batches_and_empty_lists_keep_their_dimensions():
    assert specops.pack_token_ids([]).shape == (0, 0)
    assert specops.pack_token_ids([[], []]).shape == (2, 0)
    assert [t.shape for t in specops.pack_stop_strings([[], []])] == [(2, 0, 0), (2, 0)]
    assert [t.shape for t in specops.pack_bad_words([[]])] == [(1, 0), (1, 1)]
    assert [t.shape for t in specops.pack_vocab([])] == [(0,), (1,)]


def test_stop_strings_are_utf8_and_may_hold_any_byte():
    stop_bytes, stop_lengths = specops.pack_stop_strings([["é"], [b"\0", "abc"]])
    assert stop_bytes.tolist() == [[[195, 169, 0], [0, 0, 0]], [[0, 0, 0], [97, 98, 99]]]
    assert stop_lengths.tolist() == [[2, 0], [1, 3]]


@pytest.mark.parametrize(
    ("pack", "values", "message"),
    [
        (specops.cu_rows_from_counts, [1, -1], "not negative"),
        (specops.cu_rows_from_counts, torch.ones(2), "int32 or int64"),
        (specops.pack_token_ids, [[-1]], "token id"),
        (specops.pack_token_ids, [[2**31]], "token id"),
        (specops.pack_stop_strings, ["stop"], "single string"),
        (specops.pack_stop_strings, [[""]], "between 1 and 1024"),
        (specops.pack_stop_strings, [["é" * 513]], "between 1 and 1024"),
        (specops.pack_bad_words, [[[]]], "at least one token"),
    ],
)
def test_packing_refuses_what_the_ops_would_misread(pack, values, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pack(values)


@pytest.mark.parametrize("spare_rows", [0, 3])
def test_snapshot_keeps_only_the_wanted_sampling_rows(spare_rows):
    logits = torch.randn(9, 7, generator=torch.Generator().manual_seed(0))
    cu_rows, prompt_rows = torch.tensor([0, 3, 4, 4, 8]), torch.tensor([2, 0, 0, 1])
    wanted, token_ids = torch.tensor([True, False, True, True]), torch.arange(12).view(4, 3) % 7
    raw = specops.snapshot_rows(logits, cu_rows, wanted, 4 + spare_rows, num_prompt_rows=prompt_rows)
    assert len(raw.logits) == 4 + spare_rows
    assert torch.equal(raw.logits[:4], logits[[2, 5, 6, 7]])
    expected = specops.token_logprobs(logits, cu_rows, token_ids, 2, num_tokens=wanted * 3, num_prompt_rows=prompt_rows)
    logits.zero_()
    torch.testing.assert_close(specops.token_logprobs(*raw, token_ids, 2), expected, rtol=0, atol=0)


def test_too_small_a_snapshot_is_an_error():
    raw = specops.snapshot_rows(torch.zeros(2, 3), torch.tensor([0, 2]), torch.tensor([True]), 1)
    with pytest.raises(ValueError, match="there are 1 rows"):
        specops.token_logprobs(*raw, torch.tensor([[0, 0]]), 0)


def state(**fields):
    return SpecInfo(torch.tensor([7, 8]), **{"bonus": torch.tensor([10, 20]), "hidden": None, **fields})


def test_spec_info_filters_every_field_and_twice_equals_once():
    once = state(probs=torch.eye(2)).filter(torch.tensor([8, 5]))
    for kept in (once, once.filter(torch.tensor([8, 5]))):
        assert (kept.ids.tolist(), kept["bonus"].tolist(), kept["hidden"]) == ([8, -1], [20, -1], None)
        assert kept["probs"].tolist() == [[0, 1], [0, 0]]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (state(hidden=torch.zeros(2, 4)), "only one side has hidden"),
        (state(bonus=None), "only one side has bonus"),
        (state(bonus=torch.zeros(2)), "bonus is"),
        (state(bonus=torch.zeros(2, 1, dtype=torch.int64)), "bonus is"),
    ],
)
def test_spec_info_refuses_to_merge_different_fields(other, message):
    with pytest.raises(ValueError, match=message):
        state().merge(other)


def test_spec_info_refuses_a_field_of_another_batch():
    with pytest.raises(ValueError, match="bonus has shape"):
        state().replace(bonus=torch.zeros(3))


def test_spec_info_is_a_pytree():
    doubled = pytree.tree_map(lambda tensor: tensor * 2, state())
    assert (doubled.ids.tolist(), doubled["bonus"].tolist(), doubled["hidden"]) == ([14, 16], [20, 40], None)
    spec = pytree.tree_structure(state())
    assert pytree.treespec_loads(pytree.treespec_dumps(spec)) == spec
