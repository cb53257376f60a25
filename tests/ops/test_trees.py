"""What holds for every op that takes a tree: the largest trees, and what one request may do to another."""

import pytest
import torch

from tests.ops.calls import AUTOMATON, NAN, as_tensors, one_hot, strings
from tests.ops.wrong import checks_values, run_wrong
from torch_specops import backends, testing
from torch_specops.ops import OPS
from torch_specops.testing.separate_ops import taken_by
from torch_specops.testing.subject import Subject


def batch(logits, drafts, parents, **more):
    """What every op that takes a tree needs, for greedy requests that each have one token and all their rows."""
    count, rows = len(drafts), len(drafts[0]) + 1
    each = {"lengths": 1, "seq_lens": 1, "prompt_lengths": 1, "num_generated": 0, "temperature": 0.0, "seeds": 0}
    each |= {"tokens": [0] * (rows + 1), "min_tokens": 0, "max_tokens": 2000, "stop_ids": [-1]} | more
    tree = {"logits": logits, "cu_rows": list(range(0, count * rows + 1, rows)), "drafts": drafts, "parents": parents}
    return tree | {name: [value] * count for name, value in each.items()}


def arguments(op, values, device):
    own = {"k": 3} if op == "select_drafts" else {}  # The step's `k` means something else.
    return as_tensors(taken_by(op, values) | own, device, torch.int64)


def run(op, values, device):
    return Subject(op, getattr(torch.ops.specops, op), device)(arguments(op, values, "cpu"))


def test_each_branch_has_its_own_grammar_mask(device):
    """The grammar is ax|by, and the model wants b and then x."""
    a, b, x, y = range(4)
    values = batch([[1.0, 2.0, 0.0, 0.0], *[[0.0, 0.0, 2.0, 1.0]] * 2], [[a, b]], [[-1, -1]], mask_starts=0)
    values["bitmask"] = [[1 << a | 1 << b], [1 << x], [1 << y]]
    assert run("decode_step_", values, device)["new_tokens"].tolist() == [[b, y, -1]]


@pytest.mark.parametrize("op", ["verify_tree", "decode_step_"])
def test_path_names_the_cache_entries_to_keep(op, device):
    values = batch(one_hot([2, 0, 4, 0, 5, 6, 0, 0, 0, 0], 7), [[1, 2, 3, 4]] * 2, [[-1, -1, 0, 1]] * 2)
    results = run(op, values, device)
    assert results["new_tokens"].tolist() == [[2, 4, 5, -1, -1], [6, -1, -1, -1, -1]]
    assert results["path"].tolist() == [[0, 2, 4, -1, -1], [0, -1, -1, -1, -1]]


# Interpreted, the limit takes minutes. The smaller size still passes the width of a kernel's lanes.
SIZES = [130, pytest.param(1024, marks=[pytest.mark.long] * (backends.CPU_BACKEND in ("triton", "npu-host")))]
# (drafts, parents, the path to the last node)
SHAPES = {
    "deep": lambda nodes: ([3] * 2 + [1] * (nodes - 2), [-1, 0, -1, *range(2, nodes - 1)], [0, *range(3, nodes + 1)]),
    "wide": lambda nodes: ([3] * (nodes - 1) + [1], [-1] * nodes, [0, nodes]),
}


@pytest.mark.parametrize("nodes", SIZES)
@pytest.mark.parametrize("shape", SHAPES)
def test_layout_of_a_large_tree(shape, nodes, device):
    drafts, parents, _ = SHAPES[shape](nodes)
    args = as_tensors({"drafts": [drafts], "parents": [parents]}, "cpu")
    testing.replay("tree_layout", torch.ops.specops.tree_layout, "equals_reference", args, device=device)


@pytest.mark.parametrize("nodes", SIZES)
@pytest.mark.parametrize("op", ["verify_tree", "decode_step_"])
@pytest.mark.parametrize("shape", SHAPES)
def test_walk_to_the_last_node_of_a_large_tree(shape, op, nodes, device):
    drafts, parents, path = SHAPES[shape](nodes)
    results = run(op, batch(one_hot([1] * nodes + [2], 4), [drafts], [parents]), device)
    padding = [-1] * (nodes + 1 - len(path))
    assert results["path"].tolist() == [path + padding]
    assert results["new_tokens"].tolist() == [[1] * (len(path) - 1) + [2] + padding]


def three_requests(parents=(-1, -1, 1), logit=0.0):
    """Every control has work on every request. The arguments are the middle one's."""
    controls = {"frequency": 0.25, "word_tokens": [2, 0], "word_offsets": [0, 2], "min_tokens": 2, "stop_ids": [3]}
    controls |= {"thinking_budget": 2, "turn_starts": 1, "start_marker": [-1], "end_marker": [0]}
    controls |= {"grammar_drafts": [1, 2, 2], "states": 0}
    logits = [[0.0, 1.0, 2.0, 0.0]] * 12
    logits[4] = [logit, 1.0, 2.0, 0.0]
    controls |= {"chances": [0.5, 0.4, 0.3]}
    values = batch(logits, [[1, 2, 2]] * 3, [[-1, -1, 1], list(parents), [-1, -1, 1]], **controls)
    return values | {
        "bitmask": [[-1]] * 12,
        "mask_starts": [0, 4, 8],
        **AUTOMATON,
        **strings([["zz"]] * 3, [b"a", b"b", b"c", b"d"]),
    }


def assert_same_neighbours(op, spoilt, device):
    def outer(values):
        return {name: value.unflatten(0, (3, -1))[::2] for name, value in run(op, values, device).items()}

    torch.testing.assert_close(outer(spoilt), outer(three_requests()), rtol=0, atol=0)


WRONG_PARENTS = {
    "itself": [-1, 1, 1],
    "cycle": [2, 0, 1],
    "past the request": [-1, -1, 5],
    "below -1": [-1, -2, 1],
    "beyond int32": [-1, -1, 2**32 + 1],
}


@pytest.mark.parametrize(
    "op",
    [op for op in testing.OPS if "parents" in OPS[op].specs and not OPS[op].specs.keys() & {"table", "block_table"}],
)
@pytest.mark.parametrize("wrong", WRONG_PARENTS)
def test_wrong_parent_is_refused_or_stays_in_its_request(wrong, op, device):
    values = three_requests(parents=WRONG_PARENTS[wrong])
    if checks_values(device):
        run_wrong(op, "parents", arguments(op, values, device), device)
    else:
        assert_same_neighbours(op, values, device)


@pytest.mark.parametrize("op", ["verify_tree", "decode_step_"])
def test_nan_stays_in_its_request(op, device):
    values = three_requests(logit=NAN)
    assert run(op, values, device)["status"].tolist() == [0, 2, 0]
    assert_same_neighbours(op, values, device)
