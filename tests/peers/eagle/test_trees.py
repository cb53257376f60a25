"""`tree_layout` and our verifier against SGLang's Triton kernels, on trees grown as EAGLE grows them."""

from types import SimpleNamespace
from typing import NamedTuple

import pytest
import torch
from torch import Tensor

import torch_specops as specops
from tests.peers.draws import seeded, seeds
from tests.peers.eagle.builders import spec_tree
from torch_specops.integrations.sglang.trees import accepted, sample_trees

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
    candidates = torch.nn.functional.pad(trees.drafts, (1, 0))
    given = SimpleNamespace(draft_token=candidates.flatten(), draft_token_num=nodes)
    _, given.retrieve_next_token, given.retrieve_next_sibling = trees.links
    uncut = SimpleNamespace(need_top_k=False, need_top_p=False, need_min_p=False)
    greedy = SimpleNamespace(
        temperatures=torch.ones(BATCH, 1), top_ks=torch.ones(BATCH, dtype=torch.int32), facts=uncut
    )
    ours = accepted(sample_trees(logits.flatten(0, 1), given, greedy, requests, trees.seq_lens), trees.steps + 1)

    shapes = (BATCH * nodes,), (BATCH, trees.steps + 1), (BATCH,)
    predicts, accepted_rows, num_accepted = (torch.full(shape, -1, dtype=torch.int32) for shape in shapes)
    spec_tree.verify_tree_greedy_triton(
        predicts, accepted_rows, num_accepted, candidates, *trees.links, logits.argmax(2)
    )

    assert torch.equal(ours.accept_lens, num_accepted + 1)
    assert not favour or num_accepted.min() > 0
    width = ours.accept_index.shape[1]
    assert torch.equal(ours.accept_index, accepted_rows[:, :width]) and (accepted_rows[:, width:] == -1).all()
    assert torch.equal(ours.tokens, predicts.clamp(min=0))
