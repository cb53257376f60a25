"""`verify_tree` in SGLang's layout: B trees of N nodes, node 0 being the last committed token."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_specops.ops._processors import apply_top_k_top_p_
from torch_specops.ops.verification import VerifiedTree, verify_tree


class Accepted(NamedTuple):
    """The fields of SGLang's `TreeAccept`, in int32."""

    tokens: Tensor
    """[B*N] the token that follows each accepted row, and 0 elsewhere."""
    accept_lens: Tensor
    """[B] accepted rows, the root included."""
    accept_index: Tensor
    """[B, D] those rows of the logits, padded with -1."""


def parents_of(first_child: Tensor, next_sibling: Tensor) -> Tensor:
    """[B, N] each node's parent; -1 for the root and for a node that no link reaches. Takes log N gathers."""
    batch, width = first_child.shape
    nodes = torch.arange(width, device=first_child.device).expand(batch, width)
    # Siblings know each other by the last of them, and each round doubles how far a node has looked for it.
    last = next_sibling.where(next_sibling >= 0, nodes)
    for _ in range(width.bit_length()):
        last = last.gather(1, last)
    # Nodes without children write to a spare column.
    families = last.gather(1, first_child.clamp(min=0)).masked_fill(first_child < 0, width)
    return nodes.new_full((batch, width + 1), -1).scatter_(1, families, nodes).gather(1, last)


def sample_trees(logits: Tensor, trees: Any, settings: Any, seeds: Tensor, seq_lens: Tensor) -> VerifiedTree:
    """`trees` is an `EagleVerifyInput` or `NgramVerifyInput`, and `settings` a `SamplingBatchInfo`."""
    batch, width = len(seq_lens), trees.draft_token_num
    cu_rows = torch.arange(0, batch * width + 1, width, device=logits.device)
    # SGLang spells greedy as top_k=1.
    temperature = settings.temperatures.view(-1).masked_fill(settings.top_ks == 1, 0)
    needs = settings.facts
    if needs.need_top_p or needs.need_top_k or needs.need_min_p:
        # SGLang takes its logprobs from these logits afterwards.
        logits = logits.clone()
    # Its top-p counts the mass of all tokens, so it comes before top-k.
    if needs.need_top_p:
        apply_top_k_top_p_(logits, cu_rows, temperature, top_p=settings.top_ps)
    if needs.need_top_k or needs.need_min_p:
        apply_top_k_top_p_(logits, cu_rows, temperature, top_k=settings.top_ks, min_p=settings.min_ps)
    parents = parents_of(trees.retrieve_next_token, trees.retrieve_next_sibling)[:, 1:]
    drafts = trees.draft_token.view(batch, width)[:, 1:].masked_fill(parents < 0, -1)
    # SGLang's lengths leave out node 0, which has no cache entry yet.
    return verify_tree(logits, cu_rows, drafts, parents - 1, temperature, seeds, seq_lens + 1)


def accepted(new: VerifiedTree, depth: int) -> Accepted:
    """A request whose root could not be sampled gets token 0, which SGLang's worker needs and `unsampled` drops."""
    batch, width = new.path.shape
    path = new.path[:, :depth].clone()
    path[:, 0] = 0
    # Padding adds 0 to the root's token.
    tokens = torch.zeros_like(new.path).scatter_add_(
        1, path.clamp(min=0).long(), new.new_tokens[:, :depth].clamp(min=0)
    )
    roots = torch.arange(0, batch * width, width, dtype=path.dtype, device=path.device)
    return Accepted(tokens.flatten(), new.num_new.clamp(min=1), (path + roots[:, None]).masked_fill(path < 0, -1))
