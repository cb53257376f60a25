"""The logprobs. They take one collective after the candidates, which bring the winner's logit."""

import math

import torch
from torch import Tensor

from torch_specops.distributed.exchange import Gather, exchange, sum_over_ranks
from torch_specops.distributed.filtering import next_to
from torch_specops.limits import MAX_VOCAB
from torch_specops.ops.shard_stages import weigh_above
from torch_specops.ops.token_logprobs import Logprobs, token_logprobs


def highest(logits: Tensor) -> Tensor:
    """Each row's largest logit in fp32, with +inf for a NaN."""
    top = logits.detach().amax(1).float()
    return top.where(top < math.inf, math.inf)


def logits_of(shard: Tensor, columns: Tensor) -> Tensor:
    """-inf for no token, and for a forced one that a neighbour holds."""
    held = (columns >= 0) & (columns < shard.shape[1])
    return shard.detach().gather(1, columns.long().where(held, 0)).float().where(held, -math.inf)


def row_scores(
    gather: Gather,
    shard: Tensor,
    start: int,
    tokens: Tensor,
    sent: dict[str, Tensor],
    top_n: int,
    processed: tuple[Tensor, Tensor, Tensor] | None,
) -> Logprobs:
    """For each row's own token. `sent` holds every rank's candidates and their logits.

    `processed` has the edited shard to score instead, each row's lowest surviving logit, and its temperature.
    """
    won = (sent["candidates"][..., 0] > -math.inf) & (sent["candidates"][..., 4] == tokens[:, None])
    logit = sent["candidate_logits"].where(won, -math.inf).amax((0, 2))
    each_row = torch.arange(len(shard) + 1, device=shard.device)
    first = torch.zeros_like(each_row[1:, None])
    scored, lowest, divisor = processed or (shard, torch.full_like(logit, -math.inf), torch.ones_like(logit))
    _, _, ids, logprobs = token_logprobs(scored, each_row, first, max(top_n, 1))
    top, log_mass, logits = highest(scored), -logprobs[:, 0, 0], logits_of(scored, ids[:, 0, :top_n])
    if processed:
        log_mass = weigh_above(scored, next_to(lowest, -1)[:, None], top, divisor)[:, 0].log()
        if shard.requires_grad:  # Zeros, which refuse the backward pass.
            log_mass = log_mass + token_logprobs(shard, each_row, first - 1, 0).token_logprobs[:, 0]
    own = {
        "top": top,
        "log_mass": log_mass,
        "listed_ids": ids[:, 0, :top_n] + start,
        "listed_logits": logits.where(logits >= lowest[:, None], -math.inf),
        "larger": weigh_above(scored.detach(), logit[:, None], logit, torch.zeros_like(logit)),
    }
    parts = exchange(gather, own)

    tops = parts["top"]
    top = tops.amax(0)
    sound = top.isfinite()
    log_mass = sum_over_ranks(
        (_scaled(tops, top, divisor) + parts["log_mass"]).exp().where(tops > -math.inf, 0.0)
    ).log()
    ranks = 1 + parts["larger"].int().sum((0, 2), dtype=torch.int32)

    ids, logits = (parts[name].transpose(0, 1).flatten(1) for name in ("listed_ids", "listed_logits"))
    ids, by_id = ids.where(logits > -math.inf, MAX_VOCAB).sort(dim=1, stable=True)
    logits, by_logit = logits.gather(1, by_id).sort(dim=1, descending=True, stable=True)
    ids, logits = ids.gather(1, by_logit[:, :top_n]), logits[:, :top_n]
    listed = sound[:, None] & (logits > -math.inf)
    return Logprobs(
        (_scaled(logit, top, divisor) - log_mass).where(sound, math.nan),
        ranks.where(sound, -1),
        ids.where(listed, -1.0).int(),
        (_scaled(logits.T, top, divisor) - log_mass).T.where(listed, -math.inf),
    )


def _scaled(logits: Tensor, top: Tensor, temperature: Tensor) -> Tensor:
    # Halving first keeps the difference of two huge logits finite.
    return (logits * 0.5 - top * 0.5) / temperature * 2
