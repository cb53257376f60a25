"""Settles the ranks' candidates (`bids`): the two-level draw's winner is the winner among their own winners."""

import math

import torch
from torch import Tensor

from torch_specops.enums import Status
from torch_specops.limits import DRAW_BLOCK, MAX_VOCAB


# An op, so that every rank runs the same kernels. Inductor would fuse and order the sums for each in its own way.
@torch.library.custom_op("specops_shards::verdicts_of", mutates_args=())
def verdicts_of(bids: Tensor, counted: Tensor, temperature: Tensor) -> Tensor:
    """[R, 2] each row's token and status, from `bids` [ranks, R, 3, 5]. `temperature` is 0 for a greedy row."""
    tops, log_masses, noises, scores, tokens = bids.permute(3, 1, 0, 2).flatten(2)
    tops = tops.where(counted.T[:, :, None].expand(-1, -1, bids.shape[2]).flatten(1), -math.inf)
    top, greedy = tops.amax(1, keepdim=True), temperature[:, None] == 0
    # Halving first keeps the difference of two huge logits finite.
    x = (tops * 0.5 - top * 0.5) * (2 / temperature[:, None])

    # A block that a border cuts has the mass of all its pieces, and gets its noise once.
    blocks = (tokens / DRAW_BLOCK).floor()
    joined = (x + log_masses)[:, None].where(blocks[:, None] == blocks[:, :, None], -math.inf).logsumexp(2)
    block = _lowest_of_best(blocks, (joined + noises).where(tops > -math.inf, -math.inf))
    token = _lowest_of_best(tokens, torch.where(greedy, tops, (x + scores).where(blocks == block, -math.inf)))

    status = (top == -math.inf) * Status.ALL_BANNED.value + (top == math.inf) * Status.NOT_FINITE.value
    return torch.cat([token.where(status == 0, -1.0).int(), status.int()], 1)


verdicts_of.register_fake(lambda bids, counted, temperature: bids.new_empty(bids.shape[1], 2, dtype=torch.int32))


def _lowest_of_best(ids: Tensor, scores: Tensor) -> Tensor:
    return ids.where(scores == scores.amax(1, keepdim=True), MAX_VOCAB).amin(1, keepdim=True)
