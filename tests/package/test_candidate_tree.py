"""An EAGLE-2 loop on a toy head, whose logits are the target's and an error."""

import pytest
import torch

import torch_specops as specops

VOCAB, LENGTH, WIDTH, DEPTH, K = 64, 5, 4, 4, 8


class Toy:
    """A state stands for the whole path, so a node that is grown from the wrong row gets other logits."""

    def __init__(self, batch):
        generator = torch.Generator().manual_seed(0)
        self.target = 2 * torch.randn(997, VOCAB, generator=generator)
        self.head = self.target + torch.randn(997, VOCAB, generator=generator)
        self.roots, self.lengths = torch.arange(batch) % 997, torch.full((batch,), LENGTH)
        self.request = torch.ones(batch), torch.arange(batch), self.lengths

    def after(self, states, ids):
        return (states * 31 + ids + 1) % 997

    def draft(self, blocks, logit_error, k=K):
        batch, tree, states = len(blocks), specops.CandidateTree(), self.roots
        history, cu_rows = (
            (self.lengths[:, None].repeat(1, LENGTH), self.lengths, self.lengths),
            torch.arange(batch + 1),
        )
        for depth in range(DEPTH):
            if depth:
                drafts, parents, first = tree.expand(WIDTH)
                level = specops.prepare_inputs(
                    *history, drafts, blocks, 1, batch * WIDTH, parents=parents, first_draft=first
                )
                states = self.after(states[tree.parent_rows(level.requests, level.nodes)], level.input_ids)
                cu_rows = level.cu_inputs
            rows = self.head[states], cu_rows, torch.full_like(states, depth)
            tree.add(*specops.sample_drafts(*rows, *self.request, num_children=3, logit_error=logit_error), cu_rows)
        return tree.select(k)

    def tokens_a_step(self, drafts, parents):
        states = self.roots[:, None]
        for node in range(drafts.shape[1]):
            above = states.gather(1, parents[:, node, None].long() + 1)
            states = torch.cat([states, self.after(above, drafts[:, node, None])], 1)
        cu_rows = torch.arange(len(drafts) + 1) * states.shape[1]
        new = specops.verify_tree(self.target[states.flatten()], cu_rows, drafts, parents, *self.request)
        return new.num_new.float().mean().item()


def all_blocks(batch):
    return torch.zeros(batch, LENGTH + WIDTH * DEPTH, dtype=torch.int64)


def plainly(toy, request, room):
    """The paths to a request's nodes, best first, if only `room` of them can be fed."""
    nodes, level = [], [(0.0, (), toy.roots[request])]
    own = [each[request, None] for each in toy.request]
    for depth in range(DEPTH):
        newest = []
        for score, path, state in level:
            found = specops.sample_drafts(
                toy.head[state, None], torch.arange(2), torch.tensor([depth]), *own, num_children=3
            )
            newest += [
                (score + logprob, (*path, int(token)), toy.after(state, token))
                for token, logprob in zip(*(each[0] for each in found), strict=True)
            ]
        nodes += newest
        level = sorted(newest, reverse=True)[: max(min(WIDTH, room - depth * WIDTH), 0)]
    return [path for _, path, _ in sorted(nodes, reverse=True)]


@pytest.mark.parametrize("compiled", [False, True])
def test_trees_equal_those_grown_node_by_node_even_where_blocks_run_out(compiled):
    rooms, toy, blocks = [12, 0, 2, 12, 5, 9], Toy(6), all_blocks(6)
    blocks[range(6), LENGTH + torch.tensor(rooms)] = -1
    draft = torch.compile(toy.draft, fullgraph=True, backend="aot_eager") if compiled else toy.draft
    drafts, parents, _ = draft(blocks, None, 40)
    for request, room in enumerate(rooms):
        paths = []
        for token, parent in zip(drafts[request].tolist(), parents[request].tolist(), strict=True):
            paths += [(*(paths[parent] if parent >= 0 else ()), token)] * (token >= 0)
        assert paths == plainly(toy, request, room)


def test_scores_that_know_the_noise_keep_better_nodes():
    toy = Toy(2000)
    plain, knowing = (toy.tokens_a_step(*toy.draft(all_blocks(2000), error)[:2]) for error in (None, 0.7))
    assert knowing > 1.1 * plain


def test_calls_out_of_order_are_refused():
    tree, level = specops.CandidateTree(), (torch.tensor([[1]]), torch.zeros(1, 1), torch.arange(2))
    for call in (tree.expand, tree.select):
        with pytest.raises(RuntimeError, match="call add"):
            call(1)
    tree.add(*level)
    with pytest.raises(RuntimeError, match="call expand"):
        tree.add(*level)
