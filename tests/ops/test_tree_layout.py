import torch

from tests.mutants.declare import mutant
from tests.ops.calls import (
    call,
)

VALID = {"drafts": [[1, 2, 3], [3, -1, 0]], "parents": [[-1, -1, 0], [-1, 0, -1]]}
LAUNCHES = {"gpu": 1, "npu": 1}


def test_a_node_sees_its_ancestors_only(device):
    depths, mask = call("tree_layout", device, drafts=[[5, 6, 7]], parents=[[-1, -1, 0]])
    assert (depths, mask) == ([[0, 1, 1, 2]], [[[1, 0, 0, 0], [1, 1, 0, 0], [1, 0, 1, 0], [1, 1, 0, 1]]])


@mutant("tree_layout", "padding_ignored")
def ancestors_of_padding_followed(call):
    """The walk to the ancestors follows a padding draft's parent, which may be anything."""
    return call.run()[0], call.run(drafts=call.drafts.clamp(min=0))[1]


@mutant("tree_layout", "whole_engine")
def siblings_attended_to(call):
    """The attention mask is the chain's."""
    depths, mask = call.run()
    return depths, mask | (torch.ones_like(mask).tril() & (depths >= 0)[..., None])
