"""`verify_tree` in SGLang's layout, without SGLang."""

import random
from types import SimpleNamespace

import pytest
import torch

from torch_specops.integrations.sglang.trees import accepted, parents_of, sample_trees

t = torch.tensor


def links_of(parents):
    """Each node's first child and next sibling. A parent of -1 leaves the node out."""
    first_child, next_sibling = [-1] * len(parents), [-1] * len(parents)
    for node, parent in reversed(list(enumerate(parents))):
        if parent >= 0:
            first_child[parent], next_sibling[node] = node, first_child[parent]
    return first_child, next_sibling


def sample(logits, tokens, parents, temperature=1.0, top_k=2**30, top_p=1.0, min_p=0.0, depth=3, batch=1):
    """The same tree for every request, each with its own seed."""
    first_child, next_sibling = (t([links] * batch) for links in links_of(parents))
    trees = SimpleNamespace(
        draft_token=t(tokens * batch),
        draft_token_num=len(tokens),
        retrieve_next_token=first_child,
        retrieve_next_sibling=next_sibling,
    )
    settings = SimpleNamespace(
        temperatures=torch.full((batch, 1), temperature),
        top_ks=torch.full((batch,), top_k),
        top_ps=torch.full((batch,), top_p),
        min_ps=torch.full((batch,), min_p),
        facts=SimpleNamespace(need_top_k=top_k < 2**30, need_top_p=top_p < 1, need_min_p=min_p > 0),
    )
    new = sample_trees(logits.repeat(batch, 1), trees, settings, torch.arange(batch), torch.full((batch,), 5))
    return accepted(new, depth)


@pytest.mark.parametrize("width", [1, 2, 3, 8, 9, 64])
def test_parents_come_back_from_the_links(width):
    rng = random.Random(width)
    trees = [[-1] + [rng.randrange(-1, node) for node in range(1, width)] for _ in range(20)]
    trees += [[-1] + [0] * (width - 1), list(range(-1, width - 1))]
    assert parents_of(*t(list(map(links_of, trees))).unbind(1)).tolist() == trees


def test_the_walk_comes_back_as_rows_of_the_whole_batch():
    new = sample(torch.eye(4)[[2, 0, 3, 0, 1]], [0, 1, 2, 3, 3], [-1, 0, 0, 1, 2], top_k=1, depth=4, batch=2)
    assert new.tokens.tolist() == [2, 0, 3, 0, 1] * 2
    assert (new.accept_lens.tolist(), new.accept_index.tolist()) == ([3, 3], [[0, 2, 4, -1], [5, 7, 9, -1]])
    assert {each.dtype for each in new} == {torch.int32}


def test_a_node_that_no_link_reaches_is_not_a_child_of_the_root():
    assert sample(torch.eye(4)[[2, 3, 3]], [0, 2, 1], [-1, -1, 0], top_k=1).accept_index.tolist() == [[0, -1, -1]]


def test_a_root_that_cannot_be_sampled_still_gives_sglang_a_row():
    new = sample(torch.full((3, 4), torch.nan), [1, 0, 0], [-1, 0, 1], batch=2)
    assert [each.tolist() for each in new] == [[0] * 6, [1, 1], [[0, -1, -1], [3, -1, -1]]]


@pytest.mark.parametrize(
    ("filters", "kept"), [({}, 4), ({"top_k": 2, "top_p": 0.55}, 2), ({"top_p": 0.8}, 3), ({"min_p": 0.7}, 2)], ids=str
)
def test_the_tokens_follow_the_distribution_that_sglangs_filters_leave(filters, kept):
    """After top-k, the first token alone would pass a top-p of 0.55."""
    probs, batch = t([0.4, 0.3, 0.2, 0.1]), 4000
    new = sample(0.5 * probs.log().repeat(3, 1), [0, 1, 3], [-1, 0, 0], 0.5, batch=batch, **filters)
    counts = new.tokens[::3].bincount()
    assert (counts / batch).tolist() == pytest.approx((probs[:kept] / probs[:kept].sum()).tolist(), abs=0.03)
