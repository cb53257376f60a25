"""The logprobs. They take one collective after the candidates, which bring the winner's logit."""

import math

import torch
from torch import Tensor

from torch_specops.distributed.exchange import Collective, exchange
from torch_specops.distributed.logits import below, logits_of, scaled, total_of, weights_of
from torch_specops.limits import MAX_VOCAB
from torch_specops.ops.shard_stages import weigh_above
from torch_specops.ops.token_logprobs import Logprobs, token_logprobs


def row_scores(
    gather: Collective,
    shard: Tensor,
    start: int,
    tokens: Tensor,
    sent: dict[str, Tensor],
    top_n: int,
    processed: tuple[Tensor, Tensor, Tensor] | None,
) -> Logprobs:
    """For each row's own token; -1 skips the row. `sent` holds every rank's candidates and their logits.

    `processed` has the edited shard to score instead, each row's lowest surviving logit, and its temperature.
    """
    won = (sent["candidates"][..., 0] > -math.inf) & (sent["candidates"][..., 4] == tokens[:, None])
    logit = sent["candidate_logits"].where(won, -math.inf).amax((0, 2))
    each_row = torch.arange(len(shard) + 1, device=shard.device)
    first = tokens[:, None].clamp(max=0)
    scored, lowest, divisor = processed or (shard.detach(), torch.full_like(logit, -math.inf), torch.ones_like(logit))
    _, _, ids, logprobs = token_logprobs(scored, each_row, first, max(top_n, 1))
    top = scored.amax(1).float().nan_to_num(math.inf, math.inf, -math.inf)
    mass, logits = (-logprobs[:, 0, 0]).exp(), logits_of(scored, ids[:, 0, :top_n])
    if processed:
        mass = weigh_above(scored, below(lowest)[:, None].where(first == 0, math.inf), top, divisor)[:, 0]
    own = {
        "top": top,
        "mass": mass,
        "listed_ids": ids[:, 0, :top_n] + start,
        "listed_logits": logits.where(logits >= lowest[:, None], -math.inf),
        "larger": weigh_above(scored, logit[:, None].where(first == 0, math.inf), logit, torch.zeros_like(logit)),
    }
    parts = exchange(gather, own)

    tops = parts["top"]
    top = tops.amax(0)
    sound = top.isfinite()
    log_mass = total_of(weights_of(tops, parts["mass"].where(tops > -math.inf, 0.0), lowest, top, divisor), 0).log()
    if shard.requires_grad:  # Zeros, which refuse the backward pass.
        log_mass = log_mass + token_logprobs(shard, each_row, first - 1, 0).token_logprobs[:, 0]
    ranks = 1 + parts["larger"].int().sum((0, 2), dtype=torch.int32)

    ids, logits = (parts[name].transpose(0, 1).flatten(1) for name in ("listed_ids", "listed_logits"))
    ids, by_id = ids.where(logits > -math.inf, MAX_VOCAB).sort(dim=1, stable=True)
    logits, by_logit = logits.gather(1, by_id).sort(dim=1, descending=True, stable=True)
    ids, logits = ids.gather(1, by_logit[:, :top_n]), logits[:, :top_n]
    listed = sound[:, None] & (logits > -math.inf)
    return Logprobs(
        (scaled(logit, top, divisor) - log_mass).where(sound, math.nan),
        ranks.where(sound, -1),
        ids.where(listed, -1.0).int(),
        (scaled(logits.T, top, divisor) - log_mass).T.where(listed, -math.inf),
    )
