import pytest
import torch

from tests.mutants.declare import mutant
from tests.ops.calls import MASKS, call

VALID = {
    "drafts": [[1, 3]] * 2,
    "grammar_drafts": [[1, 3]] * 2,
    "parents": [[-1, 0]] * 2,
    **MASKS,
}
LAUNCHES = {"gpu": 1, "npu": 1}


@pytest.mark.parametrize(
    ("fed", "masks", "wanted", "pruned", "emitted"),
    [
        ([1, -1], [0b0110, 0b0010, -1], [2, 1, 0], [1, -1], [2, -1, -1]),
        ([1, 2], [0b0100, -1, 0b0001], [2, 1, 0], [-1, 2], [2, 0, -1]),
    ],
    ids=["a mask that lags", "a banned elder sibling"],
)
def test_a_tree_is_sampled_only_under_real_masks(device, fed, masks, wanted, pruned, emitted):
    tree = {"parents": [[-1, -1]], "bitmask": [[mask] for mask in masks], "mask_starts": [0]}
    assert call("grammar_prune_drafts", device, drafts=[[1, 2]], grammar_drafts=[fed], **tree) == [pruned]
    step = {"logits": torch.eye(4)[wanted], "cu_rows": [0, 3], "temperature": [0.0], "seeds": [0], **tree}
    step |= {"tokens": [[3, 0, 0, 0]], "lengths": [1], "prompt_lengths": [1]}
    step |= {"min_tokens": [0], "max_tokens": [9], "stop_ids": [[-1]]}
    assert call("decode_step_", device, drafts=[pruned], **step)[0] == [emitted]
    with pytest.raises(ValueError, match="grammar_prune_drafts"):
        call("decode_step_", device, drafts=[[1, 2]], num_acceptable=[1], **step)


@mutant("grammar_prune_drafts")
def tree_pruned_as_a_chain(call):
    """Each draft is tested against the mask of the draft before it, not that of its parent."""
    return call.run(parents=None)


@mutant("grammar_prune_drafts")
def tree_past_last_real_mask(call):
    """Nodes that the grammar never saw stay in the tree."""
    return call.run(grammar_drafts=call.drafts)
