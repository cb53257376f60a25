import math

import pytest
import torch

from tests.mutants.declare import mutant
from tests.ops.calls import AUTOMATON, BIG, HISTORY, as_tensors, call, transitions_of, zeros
from tests.ops.tables import propose, taught
from torch_specops import new_draft_table, reference
from torch_specops.packing import pack_vocab
from torch_specops.testing.rounding import require_right

VALID = {
    **HISTORY,
    "table": [zeros(2, 16)] * 4,
    "k": 2,
    "temperature": [0.0, 1.0],
    "seeds": [1, 2],
    "param_slots": [1, 0],
    "max_depth": [2, 2],
    "salts": [0, 5],
    **AUTOMATON,
    "states": [0, 1],
    "guesses": [[0, *(8 << 20 | token for token in range(15))]] * 2,
}
WRONG = [
    *(("states", states) for states in ([0, 2], [-3, 0], [BIG, -BIG])),
    *(("transitions", [[state] * 256] * 2) for state in (2, BIG)),
]
WRONG_IN_64_BITS = [("states", [2**32, 0]), ("transitions", [[2**32] * 256] * 2)]
LAUNCHES = {"gpu": 1, "npu": 1}


def test_what_was_matched_a_step_ago_plays_no_part(device):
    """sgl-project/sglang 38129: the drafts follow from the history and the table as they are now."""
    table = new_draft_table(8)
    assert propose(device, table, [1, 2, 3, 4, 1, 2], 2)[0] == [3, 4]
    assert propose(device, table, [1, 2, 3, 4, 1, 2, 9], 2)[0] == []
    assert propose(device, table, [1, 2, 3, 4, 1, 2, 9], 2, lengths=[6])[0] == [3, 4]
    assert propose(device, taught(device, ([2, 9], {5: 1.0})), [1, 2, 3, 4, 1, 2, 9], 1)[0] == [5]


def test_equal_chances_go_to_the_match_and_then_to_the_entrys_order(device):
    table = taught(device, ([0, 7], {3: 1.0, 4: 1.0}))
    assert propose(device, table, [1, 7, 9, 1, 7], 3, max_depth=[1])[0] == [9, 4, 3]


def test_a_chain_follows_the_best_child_and_a_depth_limit_makes_the_tree_wide(device):
    table = taught(device, ([1], {2: 0.6, 3: 0.3, 4: 0.01}), ([1, 2], {5: 0.2}))
    assert propose(device, table, [1], 3)[:2] == ([2, 3, 5], [-1, -1, 0])
    assert propose(device, table, [1], 3, chain=True)[:2] == ([2, 5], [-1, 0])
    assert propose(device, table, [1], 3, max_depth=[1])[:2] == ([2, 3, 4], [-1, -1, -1])


@pytest.mark.parametrize("k", [36, pytest.param(256, marks=pytest.mark.long)])
def test_a_long_copy_is_one_chain_that_grows_surer(k, device):
    drafts, parents, chances = propose(device, new_draft_table(8), [*range(300), *range(40)], k)
    assert (drafts, parents) == (list(range(40, 40 + k)), list(range(-1, k - 1)))
    assert chances[-1] == pytest.approx(math.prod(n * n / (n * n + 8) for n in range(32, 32 + k)), rel=1e-4)


def test_the_steps_noise_picks_the_token_that_the_step_will_draw_more_often(device):
    tokens, count = [10, 300, 600, 900], 12
    table = taught(device, ([1], dict.fromkeys(tokens, 0.25)))
    noise = {"temperature": [1.0] * count, "seeds": list(range(count))}
    drafts = call("tree_propose", device, table=table, tokens=[[1]] * count, lengths=[1] * count, k=1, **noise)[0]
    logits = torch.full((count, 1000), -math.inf).index_fill(1, torch.tensor(tokens), 0.0)
    rows = {"logits": logits, "cu_rows": list(range(count + 1)), "drafts": [[]] * count, "seq_lens": [1] * count}
    drawn = reference.verify_drafts(**as_tensors(rows | noise, "cpu"))[0].tolist()
    # Without the noise, a quarter would agree.
    assert sum(draft == token for draft, token in zip(drafts, drawn, strict=True)) >= 9


def test_a_tree_that_passes_over_a_likelier_node_is_not_rounding():
    table = taught("cpu", ([1], {2: 0.5, 3: 0.4}))
    args = as_tensors({"table": table, "tokens": [[1]], "lengths": [1], "k": 2}, "cpu")
    drafts, parents, chances, count = reference.tree_propose(**args)
    second_only = {
        "drafts": drafts[:, 1:],
        "parents": parents[:, 1:],
        "chances": chances[:, 1:],
        "num_drafts": count - 1,
    }
    with pytest.raises(AssertionError, match="beyond rounding"):
        require_right("tree_propose", args | {"k": 1}, second_only)


def quoted(state):
    """`k"`, any number of "x" and "y", and `",z`. The tokens are those of `k" x y ", z` and one without bytes."""
    transitions = transitions_of({b"k": 1}, {b'"': 2}, {b"x": 2, b"y": 2, b'"': 3}, {b",": 4}, {b"z": 5}, {})
    guessed = [2000 << 20 | 0, 0, 4 << 20 | 3, 0, 2000 << 20 | 4, 0]
    vocab = pack_vocab([b'k"', b"x", b"y", b'",', b"z", b""])._asdict()
    return {
        "states": [state],
        "transitions": transitions,
        "guesses": [[0, word] + [0] * 14 for word in guessed],
        **vocab,
    }


def test_one_path_runs_from_a_key_through_a_copied_value_to_the_next_key(device):
    drafts, parents, _ = propose(device, new_draft_table(8), [9, 0, 1, 2, 5, 9], 5, chain=True, **quoted(0))
    assert (drafts, parents) == ([0, 1, 2, 3, 4], [-1, 0, 1, 2, 3])


def test_a_banned_token_gets_no_node_and_its_votes_count_for_nothing(device):
    table = taught(device, ([7], {4: 0.5, 5: 0.25, 1: 0.25}))
    drafts, _, chances = propose(device, table, [7], 4, max_depth=[1], **quoted(2))
    # A quarter of the 32 votes of three entries, the guess, and 8 unknown. The table rounds its probabilities.
    assert (drafts, chances) == ([1, 3], pytest.approx([8 / 20, 4 / 20], rel=1e-2))
    assert propose(device, table, [7], 4, **quoted(-1)) == propose(device, table, [7], 4)
    assert propose(device, table, [7], 4, **quoted(-2))[0] == []


@mutant("tree_propose")
def bans_ignored(call):
    """A banned byte leads back to the start, so nodes are spent on tokens that no step can accept."""
    return call.run(transitions=None if call.states is None else call.transitions.clamp(min=0))


@mutant("tree_propose")
def guesses_of_the_first_state(call):
    """Every node gets the same guesses, wherever it stands in the grammar."""
    return call.run(guesses=None if call.states is None else call.guesses[:1].expand_as(call.guesses))


@mutant("tree_propose")
def match_from_a_step_ago(call):
    """The tree grows from the history without its newest token."""
    return call.run(lengths=(call.lengths - 1).clamp(min=0))


@mutant("tree_propose")
def noise_of_other_seeds(call):
    """The drafts are chosen under noise that the step will not draw."""
    return call.run(seeds=None if call.seeds is None else call.seeds ^ 1)


@mutant("tree_propose")
def salt_of_the_first_row(call):
    """Every request reads the entries of one tenant."""
    return call.run(salts=None if call.salts is None else call.salts[:1].expand_as(call.salts))
