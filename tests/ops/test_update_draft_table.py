import pytest
import torch

from tests.mutants.declare import mutant
from tests.ops.calls import BIG, HISTORY, as_tensors, call, zeros
from tests.ops.tables import held, propose, taught
from torch_specops import new_draft_table, reference
from torch_specops.reference.draft_table import entry_of

VALID = {
    **HISTORY,
    "table": [zeros(2, 16)] * 4,
    "drafts": [[1], [3]],
    "parents": [[-1], [-1]],
    "top_ids": [[[1, 2], [3, 0]]] * 2,
    "top_logprobs": [[[-0.5, -1.0]] * 2] * 2,
    "param_slots": [1, 0],
    "salts": [0, 5],
}
LAUNCHES = {"gpu": 3, "npu": 3}
WRONG = [("parents", [[-1], [0]]), ("parents", [[-2], [BIG]])]


def test_rows_of_one_context_are_averaged_in_the_batchs_order(device):
    table = taught(device, *(([7], {token: 1.0}) for token in (1, 2, 3)))
    assert held(table, 2) == [{3: 1023, 2: 511, 1: 511}]


def test_a_full_table_keeps_the_newest_context(device):
    table = taught(device, ([7], {1: 1.0}), ([8], {2: 1.0}), entries=1)
    assert held(table, 2) == [{2: 2047}]
    assert propose(device, table, [8], 1)[0] == [2]


def first_drafts(device, table, text, salts, **keywords):
    """What a request with this text drafts first under each salt."""
    args = {"tokens": [[*text, 0]] * len(salts), "lengths": [len(text)] * len(salts), "salts": torch.tensor(salts)}
    return [own[0] for own in call("tree_propose", device, table=table, k=1, **args, **keywords)[0]]


@pytest.mark.parametrize("text", [[], [7], [6, 7], [5, 6, 7]])
def test_an_entry_is_found_only_under_the_salt_that_wrote_it(text, device):
    # With one entry, only its key keeps the salts apart.
    table = taught(device, (text, {9: 1.0}), entries=1, salts=torch.tensor([2**40]))
    assert first_drafts(device, table, text, [2**40, 0, 2**8, -(2**40)]) == [9, -1, -1, -1]
    assert propose(device, table, [*text, 0], 1, lengths=[len(text)])[0] == []


def test_every_bit_of_a_salt_counts(device):
    table = taught(device, ([7], {9: 1.0}), entries=1, salts=torch.tensor([-1]))
    others = [~(1 << bit) for bit in range(63)] + [2**63 - 1]
    assert first_drafts(device, table, [7], [-1, *others]) == [9] + [-1] * 64


def test_rows_of_one_context_are_averaged_only_within_a_salt(device):
    table = taught(device, *(([7], {token: 1.0}) for token in (1, 2, 3)), salts=torch.tensor([4, 2**32 + 4, 4]))
    assert sorted(held(table, 2), key=len) == [{2: 2047}, {3: 1023, 1: 1023}]


def test_no_salts_are_salts_of_0_and_move_no_entry(device):
    table = taught(device, ([5, 6, 7], {9: 1.0}))
    assert torch.equal(table, taught(device, ([5, 6, 7], {9: 1.0}), salts=[0]))
    used = [(place, table[kind, place, 0].item()) for kind, place in table[..., 0].nonzero().tolist()]
    assert used == [(27, 1197517449), (90, -306716132), (95, -83641226), (58, -1724320176)]


def test_salts_are_reached_through_param_slots(device):
    lessons = [([7], {token: 1.0}) for token in (1, 2, 3)]
    table = taught(device, *lessons, salts=[10, 20, 30, 40], param_slots=[3, -1, 0])
    assert first_drafts(device, table, [7], [10, 20, 30, 40], param_slots=[3, 1, 0, -1]) == [1, -1, 3, -1]


def test_no_choice_of_tokens_cancels_a_salt():
    """Were a salt added or xored to the hash or to a token, some of these would share a key."""
    table = new_draft_table(1)
    salts = [low + (high << 32) for low in range(8) for high in range(4)]
    texts = [[first, second] for first in range(8) for second in range(8)]
    assert len({entry_of(table, 1, text, salt)[1] for text in texts for salt in salts}) == len(texts) * len(salts)


def test_a_salted_key_says_nothing_of_its_place(device):
    """Or the entries that share a place would share the key's upper bits, and be mistaken far more often."""
    table = taught(device, *(([token], {9: 1.0}) for token in range(16)), entries=256, salts=[3] * 16)
    keys = {place: key % 2**32 for place, key in enumerate(table[2, :, 0].tolist()) if key}
    assert len(keys) > 12 and sum(key >> 24 == place for place, key in keys.items()) < 2


def test_an_entry_keeps_its_fifteen_likeliest_tokens(device):
    table = taught(device, ([7], {token: 0.5 * 0.8**token for token in range(16)}))
    assert list(held(table, 2)[0]) == list(range(15))


def test_every_step_of_a_weight_is_the_references(device):
    args = {
        "table": new_draft_table(1001),
        "tokens": [[9]],
        "lengths": [1],
        "drafts": [list(range(10, 18))],
        "top_ids": [[list(range(15))] * 9],
        "top_logprobs": ((torch.arange(135.0) + 0.5) / -16).view(1, 9, 15),
    }
    expected = as_tensors(args | {"table": args["table"].clone()}, "cpu")
    reference.update_draft_table_(**expected)
    assert sum(map(len, held(expected["table"], 2))) == 128
    assert call("update_draft_table_", device, **args) == expected["table"].tolist()


def test_a_rejected_row_teaches_its_own_path_and_not_its_siblings(device):
    args = {
        "table": new_draft_table(97),
        "tokens": [[5, 6]],
        "lengths": [2],
        "drafts": [[1, 2, 3]],
        "parents": [[-1, -1, 0]],
        "top_ids": [[[20], [21], [22], [23]]],
        "top_logprobs": [[[0.0]] * 4],
    }
    table = torch.tensor(call("update_draft_table_", device, **args), dtype=torch.int32)
    assert propose(device, table, [6, 1, 3], 1) == ([23], [-1], [pytest.approx(33 / 41)])
    # Of the contexts of [2, 3], the table knows only the last token.
    assert propose(device, table, [6, 2, 3], 1) == ([23], [-1], [pytest.approx(4 / 12)])


def test_any_words_in_a_table_are_safe_to_read_and_to_update(device):
    table = taught(device, ([1], {2: 0.5}), entries=1)
    table[..., 1:] = torch.randint(-(2**31), 2**31, (4, 1, 15), generator=torch.Generator().manual_seed(0))
    drafts, parents, _ = propose(device, table, [1], 4)
    assert all(0 <= token < 2**20 for token in drafts) and all(-1 <= up < node for node, up in enumerate(parents))
    assert torch.equal(taught(device, ([1], {2: 0.5}), table=table)[..., 0], table[..., 0])


def test_a_size_that_is_no_integer_is_named():
    with pytest.raises(TypeError, match="entries must be an integer"):
        new_draft_table(1e5)


@mutant("update_draft_table_")
def siblings_taken_for_context(call):
    """A row's prediction is filed under the drafts before it, as in a chain."""
    call.run(parents=None)


@mutant("update_draft_table_")
def requests_race_for_an_entry(call):
    """Requests that meet in one entry are applied in another order."""
    batch = {name: getattr(call, name) for name in ("drafts", "top_ids", "top_logprobs", "parents")}
    batch["slots"] = torch.arange(len(call.drafts)) if call.slots is None else call.slots
    call.run(**{name: value.flip(0) for name, value in batch.items() if value is not None})


@mutant("update_draft_table_")
def salt_cut_to_32_bits(call):
    """Tenants whose salts differ only in the upper half write the same entries."""
    call.run(salts=None if call.salts is None else call.salts.int())
