"""A small `top_k` takes one collective: each rank lists its largest logits, and every rank filters the lists."""

import math

import torch
from torch import Tensor

from torch_specops.distributed.logits import below, logits_of, weights_of
from torch_specops.ops.shard_stages import weigh_above
from torch_specops.ops.token_logprobs import token_logprobs


def own_leaders(edited: Tensor, top_k: Tensor, wanted: Tensor, size: int) -> Tensor:
    """[R, size + 1]: a row's largest logits and, if its k-th ties with the last, how many are at least as large."""
    each_row, zeros = torch.arange(len(edited) + 1, device=edited.device), torch.zeros_like(top_k[:, 0]).float()
    # Only the ids are used, and at this temperature the softmax can skip nearly every block.
    ids = token_logprobs(edited, each_row, wanted.int() - 1, size, temperature=zeros + 1e-4).top_ids[:, 0]
    listed = logits_of(edited, ids)
    last = listed[:, -1:]
    tied = (listed.gather(1, top_k.clamp(1, size) - 1) == last) & (last > -math.inf) & (top_k <= size)
    return torch.cat([listed, weigh_above(edited, below(last).masked_fill(~tied, math.inf), zeros, zeros)], 1)


def lowest_leader(
    lists: Tensor, top_k: Tensor, top_p: Tensor | None, floor: Tensor, top: Tensor, temperature: Tensor
) -> Tensor:
    """The lowest that survives, from every rank's `own_leaders`."""
    lists, size = lists.transpose(0, 1), lists.shape[2] - 1
    logits, order = lists[..., :-1].flatten(1).sort(dim=1, descending=True)
    lowest = logits.gather(1, top_k.clamp(1, size) - 1).maximum(floor)
    if top_p is None:
        return lowest
    counts = torch.nn.functional.pad((lists[..., -1:] - (size - 1)).clamp(min=1), (size - 1, 0), value=1)
    masses = weights_of(logits, counts.flatten(1).gather(1, order), lowest, top, temperature).cumsum(1)
    return logits.gather(1, (masses[:, :-1] < masses[:, -1:] * top_p).sum(1, keepdim=True)).where(top_p < 1, lowest)
