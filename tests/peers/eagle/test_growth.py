"""`CandidateTree`, `sample_drafts` and `select_drafts` against SGLang's EAGLE-2 loop."""

import torch

import torch_specops as specops
from tests.peers import no_torchvision  # noqa: F401
from tests.peers.draws import seeded, seeds

# isort: split
from sglang.srt.speculative.eagle_utils import organize_draft_results
from sglang.srt.speculative.spec_utils import select_top_k_tokens

BATCH, COMPACT, VOCAB = 3, 40, 900


def their_nodes(head, hidden, hot_ids, topk, steps, k):
    levels, scores = [], None
    for step in range(steps):
        chances, columns = head.logits(hidden).softmax(1).topk(topk)
        with torch.compiler.set_stance("force_eager"):
            ids, hidden, scores, level = select_top_k_tokens(step, chances, hot_ids[columns], hidden, scores, topk)
        levels.append(level)
        hidden = head(hidden, ids)
    return organize_draft_results(*map(list, zip(*levels, strict=True)), k + 1)[2]


def our_nodes(head, hidden, hot_ids, topk, steps, k):
    tree, zeros = specops.CandidateTree(), torch.zeros(BATCH, dtype=torch.int64)
    options = {"num_children": topk, "vocab_ids": hot_ids, "target_vocab": VOCAB}
    for step in range(steps):
        if step:
            level = tree.expand(topk)
            rows = tree.parent_rows(torch.arange(BATCH)[:, None], level.first_draft + 1 + torch.arange(topk))
            hidden = head(hidden[rows.flatten()], level.drafts[:, level.first_draft :].flatten())
        cu_rows, depths = torch.arange(BATCH + 1) * (len(hidden) // BATCH), torch.full((len(hidden),), step)
        children = specops.sample_drafts(head.logits(hidden), cu_rows, depths, zeros.float(), zeros, zeros, **options)
        tree.add(*children, cu_rows)
    return tree.select(k).drafts


class Head:
    def __init__(self):
        self.embedding, self.output = torch.randn(VOCAB, 8), torch.randn(8, COMPACT)

    def __call__(self, hidden, ids):
        return (hidden + self.embedding[ids]).tanh()

    def logits(self, hidden):
        return hidden @ self.output


@seeds
def test_the_same_nodes_are_kept(seed):
    rng = seeded(seed)
    topk, steps = rng.randint(2, 4), rng.randint(2, 4)
    call = Head(), torch.randn(BATCH, 8).tanh(), torch.randperm(VOCAB)[:COMPACT].sort().values, topk, steps
    k = rng.randint(1, topk + (steps - 1) * topk**2)
    assert our_nodes(*call, k).sort().values.tolist() == their_nodes(*call, k).sort().values.tolist()


def test_fault_a_certain_child_is_kept_without_its_parent():
    """A probability of 1 ties a node with its parent, and `topk` breaks ties in no set order."""
    drafts, certain = torch.arange(4)[None], torch.ones(1, 4)
    levels = list(certain[..., None].split(1, 1)), list(drafts.split(1, 1)), [drafts] * 4
    assert organize_draft_results(*levels, 2)[1].item() > 0
    assert specops.select_drafts(drafts, drafts - 1, certain, 1).sources.item() == 0
