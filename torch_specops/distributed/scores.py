"""The logprobs of the raw logits. All but the token's rank travel with the bids."""

import math

import torch
from torch import Tensor

from torch_specops.distributed.exchange import Gather, exchange
from torch_specops.limits import MAX_VOCAB
from torch_specops.ops.shard_stages import weigh_above
from torch_specops.ops.token_logprobs import Logprobs, token_logprobs


def highest(logits: Tensor) -> Tensor:
    """Each row's largest logit in fp32, with +inf for a NaN."""
    top = logits.detach().amax(1).float()
    return top.where(top < math.inf, math.inf)


def own_scores(shard: Tensor, start: int, bid_tokens: Tensor, top_n: int) -> dict[str, Tensor]:
    each_row = torch.arange(len(shard) + 1, device=shard.device)
    _, _, ids, logprobs = token_logprobs(shard, each_row, torch.zeros_like(each_row[1:, None]), max(top_n, 1))
    listed = ids[:, 0, :top_n]

    def logits_of(columns: Tensor) -> Tensor:
        """-inf for no token, and for a forced one that a neighbour holds."""
        held = (columns >= 0) & (columns < shard.shape[1])
        return shard.detach().gather(1, columns.long().where(held, 0)).float().where(held, -math.inf)

    return {
        "raw_top": highest(shard),
        "raw_log_mass": -logprobs[:, 0, 0],
        "listed_ids": listed + start,
        "listed_logits": logits_of(listed),
        "bid_logits": logits_of(bid_tokens - start),
    }


def row_scores(gather: Gather, shard: Tensor, tokens: Tensor, parts: dict[str, Tensor]) -> Logprobs:
    """For each row's own token. `parts` holds every rank's bids and `own_scores`."""
    tops, bids, top_n = parts["raw_top"], parts["bids"], parts["listed_ids"].shape[2]
    top = tops.amax(0)
    sound = top.isfinite()
    log_mass = (tops - top + parts["raw_log_mass"]).where(tops > -math.inf, -math.inf).logsumexp(0)

    won = (bids[..., 0] > -math.inf) & (bids[..., 4] == tokens[:, None])
    logit = parts["bid_logits"].where(won, -math.inf).amax((0, 2))
    larger = weigh_above(shard.detach(), logit[:, None], top, torch.zeros_like(top))
    ranks = 1 + exchange(gather, {"larger": larger})["larger"].sum((0, 2)).int()

    ids, logits = (parts[name].transpose(0, 1).flatten(1) for name in ("listed_ids", "listed_logits"))
    ids, by_id = ids.where(logits > -math.inf, MAX_VOCAB).sort(dim=1, stable=True)
    logits, by_logit = logits.gather(1, by_id).sort(dim=1, descending=True, stable=True)
    ids, logits = ids.gather(1, by_logit[:, :top_n]), logits[:, :top_n]
    listed = sound[:, None] & (logits > -math.inf)
    return Logprobs(
        (logit - top - log_mass).where(sound, math.nan),
        ranks.where(sound, -1),
        ids.where(listed, -1.0).int(),
        (logits - top[:, None] - log_mass[:, None]).where(listed, -math.inf),
    )
