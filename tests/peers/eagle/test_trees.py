"""`tree_layout` and greedy `verify_tree` against SGLang's Triton kernels, on trees grown as EAGLE grows them."""

from typing import NamedTuple

import pytest
import torch
from torch import Tensor

import torch_specops as specops
from tests.peers.draws import seeded, seeds
from tests.peers.eagle.builders import spec_tree

BATCH, VOCAB = 4, 5


class Trees(NamedTuple):
    drafts: Tensor
    parents: Tensor
    seq_lens: Tensor
    positions: Tensor
    mask: Tensor
    links: Tensor
    steps: int


def random_trees(rng):
    """Each step gives `topk` children to `topk` nodes of the last, and the best-scored nodes are kept.

    The parents are noted as the nodes are made, so they owe nothing to SGLang's encoding of them.
    """
    topk, steps = rng.randint(1, 3), rng.randint(2, 4)
    scores, chosen = [torch.rand(BATCH, 1, topk)], [torch.arange(-1, topk).repeat(BATCH, 1)]
    parents, frontier = [torch.full((BATCH, topk), -1)], chosen[0][:, 1:]
    for step in range(steps - 1):
        inherited = torch.cat(scores, 1).flatten(1).gather(1, frontier)
        scores.append(inherited[..., None] * (0.5 + 0.49 * torch.rand(BATCH, topk, topk)))
        parents.append(frontier.repeat_interleave(topk, 1))
        frontier = topk + step * topk**2 + scores[-1].flatten(1).topk(topk).indices
        chosen.append(frontier)
    nodes = 1 + rng.randint(1, min(12, sum(level.shape[1] for level in parents)))
    parent_list, kept = torch.cat(chosen[:-1], 1), torch.cat(scores, 1).flatten(1).topk(nodes - 1).indices.sort().values
    # Few tokens, so that drafts are often accepted and siblings often equal.
    drafts = torch.randint(VOCAB, kept.shape)
    of_kept = torch.cat(parents, 1).gather(1, kept)
    ours = torch.where(of_kept < 0, -1, torch.searchsorted(kept, of_kept))

    seq_lens, positions = torch.randint(1, 100, (BATCH,)), torch.empty(BATCH, nodes, dtype=torch.int64)
    mask, links = torch.ones(BATCH, nodes, nodes, dtype=torch.bool), torch.full((3, BATCH, nodes), -1)
    spec_tree.sgl_build_tree_kernel_triton(
        parent_list, kept, seq_lens, mask, positions, *links, topk, steps, nodes, spec_tree.TreeMaskMode.QLEN_ONLY
    )
    return Trees(drafts, ours, seq_lens, positions, mask, links, steps)


@seeds
def test_positions_and_masks_match(seed):
    trees = random_trees(seeded(seed))
    depths, mask = specops.tree_layout(trees.drafts, trees.parents)
    assert torch.equal(trees.seq_lens[:, None] + depths, trees.positions)
    assert torch.equal(mask, trees.mask)


@seeds
@pytest.mark.parametrize("favour", [0.0, 9.0], ids=["by chance", "to a leaf"])
def test_greedy_verification_matches(seed, favour):
    trees = random_trees(seeded(seed))
    nodes, requests = trees.positions.shape[1], torch.arange(BATCH)
    logits = torch.rand(BATCH, nodes, VOCAB)
    logits[requests[:, None], trees.parents + 1, trees.drafts] += favour
    cu_rows, greedy = specops.cu_rows_from_counts([nodes] * BATCH), torch.zeros(BATCH)
    ours = specops.verify_tree(
        logits.flatten(0, 1), cu_rows, trees.drafts, trees.parents, greedy, requests, trees.seq_lens
    )

    shapes = (BATCH * nodes,), (BATCH, trees.steps + 1), (BATCH,)
    predicts, accepted_rows, num_accepted = (torch.full(shape, -1, dtype=torch.int32) for shape in shapes)
    candidates = torch.nn.functional.pad(trees.drafts, (1, 0))
    spec_tree.verify_tree_greedy_triton(
        predicts, accepted_rows, num_accepted, candidates, *trees.links, logits.argmax(2)
    )

    assert torch.equal(ours.num_new, num_accepted + 1)
    assert not favour or num_accepted.min() > 0
    for request, count in enumerate(ours.num_new.tolist()):
        rows = accepted_rows[request, :count]
        assert torch.equal(cu_rows[request] + ours.path[request, :count], rows)
        assert torch.equal(ours.new_tokens[request, :count], predicts[rows])
