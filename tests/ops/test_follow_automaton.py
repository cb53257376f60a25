import pytest
import torch

from tests.mutants.declare import mutant
from tests.ops.calls import AUTOMATON, BIG, call, transitions_of
from torch_specops import pack_vocab
from torch_specops.limits import MAX_DRAFTS

VALID = {**AUTOMATON, "states": [0, 1], "drafts": [[1, 3], [2, 0]], "parents": [[-1, 0]] * 2}
VALID |= {"marker": [3], "marker_edges": [[1, -1], [0, -1]]}
LAUNCHES = {"gpu": 1, "npu": 1}
WRONG = [
    *(("states", states) for states in ([0, 2], [-3, 0], [BIG, -BIG])),
    *(("transitions", [[state] * 256] * 2) for state in (2, BIG)),
    *(("parents", [[-1, parent]] * 2) for parent in (1, -2, BIG)),
    ("marker_edges", [[2, BIG]] * 2),
]
WRONG_IN_64_BITS = [("states", [2**32, 0]), ("transitions", [[2**32] * 256] * 2), ("marker_edges", [[2**32] * 2] * 2)]

# "a", "b", "c" and so round again.
CYCLE = {"transitions": transitions_of({b"a": 1}, {b"b": 2}, {b"c": 0})}
CYCLE |= pack_vocab([b"a", b"b", b"c", b"ab", b""])._asdict()


def test_each_row_has_the_state_of_its_own_path(device):
    tree = {"drafts": [[0, 3, 1, 1, 2, 2, 4, 9, -1]] * 3, "parents": [[-1, -1, -1, 0, 1, 2, 0, 0, 3]] * 3}
    rows = call("follow_automaton", device, states=[0, -1, -2], **tree, **CYCLE)
    assert rows == [[0, 1, 2, -2, 2, 0, -2, -2, -2, 2], [-1] * 10, [-2] * 10]


def test_the_last_column_of_new_tokens_is_the_next_state(device):
    rows = call("follow_automaton", device, states=[0, 1], drafts=[[0, 1, -1], [-1, -1, -1]], **CYCLE)
    assert [own[-1] for own in rows] == [2, 1]


@pytest.mark.long
def test_the_last_of_the_most_drafts_can_be_a_parent(device):
    drafts, parents = [-1] * (MAX_DRAFTS - 3) + [0, 3, 1], [-1] * (MAX_DRAFTS - 1) + [MAX_DRAFTS - 3]
    assert call("follow_automaton", device, states=[0], drafts=[drafts], parents=[parents], **CYCLE)[0][-3:] == [
        1,
        2,
        2,
    ]


@mutant("follow_automaton")
def tree_followed_as_a_chain(call):
    """A draft goes on from the state of the draft before it, not that of its parent."""
    return call.run(parents=None)


@mutant("follow_automaton")
def banned_draft_leaves_the_grammar(call):
    """The rows after a banned draft allow everything."""
    rows = call.run()
    return torch.cat([rows[:, :1], rows[:, 1:].clamp(min=-1)], 1)


@mutant("follow_automaton")
def marker_among_drafts_missed(call):
    """The end of thinking is seen only once it is in the history."""
    return call.run(marker=None, marker_edges=None)
