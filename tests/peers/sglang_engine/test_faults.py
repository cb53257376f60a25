"""`testing.check` on SGLang's own routines, and the smallest input of each fault that docs/peers.md lists."""

from types import SimpleNamespace

import pytest
import torch

from tests.integrations.test_sglang_trees import links_of
from tests.peers import adapters, no_torchvision  # noqa: F401
from tests.peers.sglang_engine import native_ops  # noqa: F401
from torch_specops import testing
from torch_specops.integrations.sglang.trees import accepted, sample_trees

# isort: split
from sglang.kernels.ops.speculative import reject_sampling, spec_tree, target_only_sampling
from sglang.kernels.ops.speculative.reconstruct_tree import reconstruct_indices_from_tree_mask_triton
from sglang.srt.sampling.penalties import _compute_logit_penalties
from sglang.srt.speculative.cpp_ngram.ngram_corpus import NgramCorpus


def outputs(batch, nodes):
    """The token after each row, the accepted rows, and how many drafts are among them."""
    return [torch.full(shape, -1, dtype=torch.int32) for shape in ((batch * nodes,), (batch, nodes), (batch,))]


def greedy_trees(logits, cu_rows, drafts, parents, temperature, seeds, seq_lens):
    """One request at a time, since SGLang's trees all have one size."""
    width = drafts.shape[1] + 1
    tokens, path = (torch.full((len(seeds), width), -1) for _ in range(2))
    for request, rows in enumerate(logits.tensor_split(cu_rows[1:-1].long())):
        nodes, candidates = len(rows), torch.nn.functional.pad(drafts[request], (1, 0))[None, : len(rows)]
        linked = [-1, *torch.where(drafts[request] < 0, -1, parents[request] + 1)[: nodes - 1].tolist()]
        links = torch.tensor([list(range(nodes)), *links_of(linked)])[:, None]
        predicts, accepted_rows, count = results = outputs(1, nodes)
        spec_tree.verify_tree_greedy_triton(*results, candidates, *links, rows.argmax(1)[None])
        walked = accepted_rows[0, : count + 1]
        tokens[request, : len(walked)], path[request, : len(walked)] = predicts[walked], walked
    return tokens, (path >= 0).sum(1), torch.zeros_like(seq_lens), path


def min_new_tokens(logits, cu_rows, num_generated, min_tokens, stop_ids):
    requests, places = adapters.rows_of(cu_rows)
    ids = stop_ids.masked_fill(stop_ids < 0, logits.shape[1]).long()[requests]
    lengths, least = num_generated[requests] + places, min_tokens[requests, None]
    logits += _compute_logit_penalties(torch.zeros_like(logits), lengths, None, None, None, least, ids)[0]


def test_check_finds_nothing_in_greedy_tree_verification():
    assert adapters.check("verify_tree", greedy_trees, "sampling", "non_finite") == ["equals_reference"]


def test_fault_check_finds_that_min_new_tokens_bans_a_rows_last_token():
    with pytest.raises(testing.Counterexample, match="is -inf, but the reference gives") as caught:
        adapters.check("apply_min_tokens_", min_new_tokens, "non_finite")
    assert caught.value.example["logits"].shape == (1, 1)


@pytest.mark.parametrize(("nodes", "sglangs"), [(3, 0.10), (12, 0.55)])
def test_fault_the_padding_of_ngram_trees_multiplies_the_probability_of_token_zero(nodes, sglangs):
    """Nothing matches, so every draft is padding. The coins are evenly spaced, so SGLang's share is exact."""
    probs, batch = torch.tensor([0.05, 0.95]), 20
    tokens, mask = NgramCorpus(draft_token_num=nodes).batch_get(["request"], [[1]], [1])
    candidates, links = torch.tensor(tokens).long().repeat(batch, 1), torch.empty(4, batch, nodes, dtype=torch.int64)
    assert candidates[0].tolist() == [1] + [0] * (nodes - 1)
    masks, lengths = torch.tensor(mask).bool().repeat(batch), torch.zeros(batch, dtype=torch.int64)
    reconstruct_indices_from_tree_mask_triton(masks, lengths, *links, batch, nodes)
    coins, target = (torch.arange(batch) + 0.5) / batch, probs.repeat(batch, nodes, 1)
    predicts, *_ = results = outputs(batch, nodes)
    target_only_sampling.tree_speculative_sampling_target_only_triton(
        *results, candidates, *links[1:], coins[:, None].repeat(1, nodes), coins, target, torch.zeros_like(target)
    )
    assert (predicts[::nodes] == 0).sum() == round(sglangs * batch)

    copies = 500
    first_child, next_sibling = (each.repeat(copies, 1) for each in links[2:])
    trees = SimpleNamespace(draft_token=candidates.repeat(copies, 1), draft_token_num=nodes)
    trees.retrieve_next_token, trees.retrieve_next_sibling = first_child, next_sibling
    uncut, seeds = SimpleNamespace(need_top_k=False, need_top_p=False, need_min_p=False), torch.arange(batch * copies)
    settings = SimpleNamespace(temperatures=torch.ones(len(seeds)), top_ks=seeds + 2, facts=uncut)
    ours = accepted(sample_trees(probs.log().repeat(len(seeds) * nodes, 1), trees, settings, seeds, seeds * 0), nodes)
    assert (ours.tokens[::nodes] == 0).float().mean() == pytest.approx(0.05, abs=0.008)


def test_fault_the_chain_sampler_takes_the_last_token_when_rounding_leaves_it_none():
    """The draft is accepted, and the largest fp32 coin then draws from 12 equal tokens and a banned one."""
    probs = torch.tensor([[[1.0] + [0.0] * 12, [1 / 12] * 12 + [0.0]]])
    predicts, *_ = results = outputs(1, 2)
    chain, coins = (
        (torch.tensor([[0, 0]]), torch.tensor([[0, 1]]), None, None),
        (torch.zeros(1, 2), torch.tensor([1 - 2**-24])),
    )
    reject_sampling.chain_speculative_sampling_triton(*results, *chain, *coins, probs, probs[:, :1], 1.0, 1.0, True)
    assert predicts.tolist() == [0, 12]
