import pytest
import torch

from tests.mutants.declare import mutant
from tests.ops.calls import INF, NAN, as_tensors, call
from torch_specops import reference

VALID = {
    "drafts": [[1, 2, 3], [3, 1, 0]],
    "parents": [[-1, -1, 0], [-1, 0, -1]],
    "chances": [[0.5, 0.4, 0.3], [0.9, 0.1, 0.2]],
    "k": 2,
    "budget": [3],
}
LAUNCHES = {"gpu": 2, "npu": 2}
WRONG = [("budget", [-1])]


def sources(device, parents, chances, k, **budget):
    drafts = [[7] * len(own) for own in parents]
    return call("select_drafts", device, drafts=drafts, parents=parents, chances=chances, k=k, **budget)[2]


def test_a_child_is_worth_no_more_than_its_parent(device):
    tree = {"drafts": [[5, 6, 7, 8]], "parents": [[-1, -1, 0, 1]], "chances": [[0.1, 0.5, 0.9, 0.2]]}
    assert call("select_drafts", device, **tree, k=5) == [[[6, 8, 5, 7, -1]], [[-1, 0, -1, 2, -1]], [[1, 3, 0, 2, -1]]]


def test_zero_and_negative_chances_are_ordinary(device):
    assert sources(device, [[-1] * 5], [[-3e38, -0.0, 0.0, -1.0, INF]], 5) == [[4, 1, 2, 3, 0]]


@pytest.mark.parametrize("chance", [NAN, -INF])
def test_a_node_without_a_chance_is_dropped_with_its_descendants(device, chance):
    assert sources(device, [[-1, 0, -1]], [[chance, 0.9, 0.1]], 3) == [[2, -1, -1]]


@pytest.mark.parametrize(
    ("budget", "expected"), [(1, [[-1, -1], [0, -1]]), (2, [[0, -1], [0, -1]]), (3, [[0, 1], [0, -1]])]
)
def test_ties_for_the_budget_go_to_the_earlier_request(device, budget, expected):
    assert sources(device, [[-1, 0, 1]] * 2, [[0.5, 0.5, 0.5], [0.6, 0.5, 0.5]], 2, budget=[budget]) == expected


def test_a_budget_of_0_leaves_each_request_one_token_under_its_first_mask(device):
    drafts, parents, _ = call("select_drafts", device, **VALID | {"budget": [0]})
    assert drafts == parents == [[-1, -1]] * 2
    step = {"logits": [[3.0, 2.0, 1.0, 0.0]] * 2, "cu_rows": [0, 1, 2], "temperature": [0.0] * 2, "seeds": [0, 0]}
    step |= {"tokens": [[3, 0, 0, 0]] * 2, "lengths": [1, 1], "prompt_lengths": [1, 1]}
    step |= {"min_tokens": [0, 0], "max_tokens": [9, 9], "stop_ids": [[-1]] * 2}
    # The masks were laid out for the two drafts that the scheduler planned.
    step |= {"bitmask": [[0b0100], [-1], [-1], [0b1000], [-1], [-1]], "mask_starts": [0, 3]}
    assert call("decode_step_", device, drafts=drafts, parents=parents, **step)[0] == [[2, -1, -1], [3, -1, -1]]


def test_the_widest_tree_and_a_budget_that_ends_in_a_later_tile(device):
    generator = torch.Generator().manual_seed(0)
    parents = (torch.rand(24, 1024, generator=generator) * torch.arange(1, 1025)).long() - 1
    args = {"drafts": torch.arange(1024).repeat(24, 1), "parents": parents, "k": 90, "budget": torch.tensor([2100])}
    args["chances"] = -torch.randint(3, (24, 1024), generator=generator).float()
    assert call("select_drafts", device, **args) == [each.tolist() for each in reference.select_drafts(**args)]


@pytest.mark.parametrize(("wrong", "message"), [({"k": 1025}, "k must be"), ({"budget": [3, 3]}, "budget must have 1")])
def test_wrong_sizes_are_refused(device, wrong, message):
    with pytest.raises(ValueError, match=message):
        torch.ops.specops.select_drafts(**as_tensors(VALID | wrong, device))


@mutant("select_drafts")
def child_taken_without_its_parent(call):
    """The nodes with the best chances of their own are taken, and an orphan hangs from the history."""
    return call.run(parents=torch.full_like(call.parents, -1))


@mutant("select_drafts")
def parents_not_renumbered(call):
    """A kept node names its parent by the place that it had among the candidates."""
    drafts, _, sources = call.run()
    old = torch.nn.functional.pad(call.parents, (1, 0), value=-1).gather(1, sources.long() + 1)
    return drafts, old.int(), sources


@mutant("select_drafts")
def budget_spent_in_batch_order(call):
    """The first requests get all that they ask for, however unlikely."""
    results = call.run(budget=None)
    if call.budget is None:
        return results
    over = (results[2] >= 0).flatten().cumsum(0).view_as(results[2]) > call.budget
    return tuple(each.masked_fill(over, -1) for each in results)


@mutant("select_drafts")
def budget_of_0_means_none(call):
    """A budget of 0 is taken for no limit."""
    return call.run(budget=call.budget if call.budget is not None and call.budget.item() else None)


@mutant("select_drafts")
def logprobs_taken_for_no_chance(call):
    """A chance that is not positive drops its node, so a drafter that scores in logprobs drafts nothing."""
    return call.run(chances=call.chances.masked_fill(call.chances <= 0, -INF))


@mutant("select_drafts")
def nan_ranks_first(call):
    """A NaN chance sorts above all others, as in `torch.topk`."""
    return call.run(chances=call.chances.masked_fill(call.chances.isnan(), INF))
