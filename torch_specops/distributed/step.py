"""One rank's part of the sharded step: the step's stages, with collectives between them."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torch_specops.distributed.agreement import edit_or_refusal, first_exchange, refuse
from torch_specops.distributed.digests import digests_of
from torch_specops.distributed.draws import verdicts_of
from torch_specops.distributed.exchange import Collective, exchange
from torch_specops.distributed.filtering import Filtering, needed_top_k
from torch_specops.distributed.layout import place_of
from torch_specops.distributed.logits import logits_of
from torch_specops.distributed.scores import row_scores
from torch_specops.limits import DRAW_BLOCK, GREEDY_BELOW, MAX_TOP_N, MAX_VOCAB
from torch_specops.ops._checks import Args
from torch_specops.ops._processors import CONTROLS, FILTERS, MIN_TOKENS, apply_min_tokens_
from torch_specops.ops.decode_step import Decoded, require_top_n
from torch_specops.ops.shard_stages import EDIT_ARGUMENTS, FINISH_ARGUMENTS, draw_bids, finish_shards_
from torch_specops.reference.apply_min_tokens import highest_masked, with_fp32_masks

_PADDING_OF_SCORES = (0.0, -1, -1, -math.inf)


class _Prepared(NamedTuple):
    """All that a rank works out before the first collective."""

    shard: Tensor
    start: int
    edited: Tensor
    own_columns: Tensor
    """Those of `edited`, where a forced token may also lie in a neighbour's."""
    row: dict[str, Tensor]
    """The parameters, positions and `held` of each row."""
    credentials: tuple[Tensor, Tensor, Tensor, Tensor]


def _prepare(shard: Tensor, step: Args, start: int, vocab_size: int) -> _Prepared:
    if shard.dim() != 2:
        raise ValueError(f"the shard must have shape [R, columns], got {list(shard.shape)}")
    for name, least in (("top_n", 0), ("max_top_k", 1)):
        if step[name] is not None and not (isinstance(step[name], int) and least <= step[name] <= MAX_TOP_N):
            raise ValueError(f"{name} must be between {least} and {MAX_TOP_N}, got {step[name]}")
    require_top_n(step)
    place = place_of(shard, start, shard.shape[1], vocab_size)
    if has_tokens := 0 <= start < vocab_size and shard.shape[1] > 0:
        shard = shard[:, : vocab_size - start]
    else:
        # A rank without tokens, or with a wrong place, still takes part in every collective.
        shard, start = shard.new_full((len(shard), 1), -math.inf), 0

    given = {name: step[name] for name in EDIT_ARGUMENTS}
    edited, rows, refusal = edit_or_refusal(shard.detach(), vocab_start=start, vocab_size=vocab_size, **given)
    slots, positions, generated = rows.unbind(1)
    tables = ("temperature", "seeds", *MIN_TOKENS.arguments(), *FILTERS.arguments())
    row = {name: _rows_of(step[name].detach(), slots, 0) for name in tables if step[name] is not None}
    row = {name: value.float() if value.is_floating_point() else value for name, value in row.items()}
    row["temperature"] = row["temperature"].where(row["temperature"] >= GREEDY_BELOW, 0.0)
    row["positions"] = positions
    row |= _hold_back_stop_ids(edited, shard.dtype, start // DRAW_BLOCK * DRAW_BLOCK, generated, row)
    own_columns = edited.narrow(1, start % DRAW_BLOCK, shard.shape[1]) if has_tokens else shard
    past_bound = place.new_zeros(1)
    if "top_k" in row:
        row["top_k"] = needed_top_k(row, vocab_size)
        if step["max_top_k"] is not None:
            past_bound = torch.cat([past_bound, (slots + 1.0) * (row["top_k"] > step["max_top_k"])]).amax(0, True)
    return _Prepared(shard, start, edited, own_columns, row, (place, past_bound, digests_of(shard, step), refusal))


def sharded_step_(
    shard: Tensor, step: Args, vocab_start: int, vocab_size: int, gather: Collective, all_reduce: Collective
) -> Decoded:
    """`step` holds every other argument of `decode_step_`. The collectives follow from its shapes, never its values."""
    try:
        shard, start, edited, own_columns, row, credentials = _prepare(shard, step, vocab_start, vocab_size)
    except Exception:
        refuse(gather, shard)
        raise
    temperature, held, top_n = row["temperature"], row["held"], step["top_n"]

    def first_round(own: Tensor) -> tuple[Tensor, Tensor]:
        parts = first_exchange(gather, {"own": own, "held": held}, *credentials)
        others = _have_other_tokens(parts["own"][..., 0], parts["held"], shard.dtype)
        return parts["own"].masked_fill(((parts["held"] != 0) & others)[..., None], -math.inf), held & others

    if filters := FILTERS.is_on(step):
        dtype = torch.float32 if any(each.is_on(step) for each in CONTROLS if not each.only_bans) else shard.dtype
        lowest = Filtering(first_round, all_reduce, edited, dtype, vocab_size).lowest_kept(row, step["max_top_k"])
    else:
        lowest = torch.full_like(temperature, -math.inf)

    candidates = draw_bids(edited, lowest, temperature, row["seeds"], row["positions"], start // DRAW_BLOCK)
    own = {"candidates": candidates, "held": held}
    if top_n is not None:
        scored = own_columns if step["processed_logprobs"] else shard.detach()
        own["candidate_logits"] = logits_of(scored, own["candidates"][..., 4] - start)
    parts = exchange(gather, own) if filters else first_exchange(gather, own, *credentials)
    others = _have_other_tokens(parts["candidates"][..., 0].amax(2), parts["held"], shard.dtype)
    sampled = verdicts_of(parts["candidates"], (parts["held"] == 0) | ~others, temperature)
    kept = finish_shards_(sampled, **{name: step[name] for name in FINISH_ARGUMENTS})
    if top_n is None:
        ids, listed = kept.path.new_empty(len(kept.path), 0), kept.path.new_empty(len(kept.path), 0, 0)
        return Decoded(*kept, *[ids.float(), ids, listed, listed.float()])

    processed = None
    if step["processed_logprobs"]:
        # Padding repeats a stop id, so that all writes to one column agree.
        stops = row["stop_columns"]
        stops = stops.where(stops >= 0, torch.nn.functional.pad(stops, (0, 1)).amax(1, keepdim=True))
        edited.scatter_(1, stops, edited.gather(1, stops).masked_fill((held & others)[:, None], -math.inf))
        processed = own_columns, lowest, temperature.where(temperature > 0, 1.0)
    first = step["cu_rows"][:-1] + (0 if step["num_prompt_rows"] is None else step["num_prompt_rows"])
    visited = (first[:, None] + kept.path).where(kept.path >= 0, -1).clamp(-1, len(shard)).long()
    tokens = sampled.new_full((len(shard) + 1,), -1).index_put_((visited,), kept.new_tokens)[:-1]
    by_row = row_scores(gather, shard, start, tokens, parts, top_n, processed)
    return Decoded(*kept, *(_rows_of(own, visited, fill) for own, fill in zip(by_row, _PADDING_OF_SCORES, strict=True)))


def _rows_of(table: Tensor, indices: Tensor, padding: float) -> Tensor:
    """An index of -1 gives padding."""
    return torch.cat([table, table.new_full((1, *table.shape[1:]), padding)])[indices]


def _hold_back_stop_ids(
    edited: Tensor, dtype: torch.dtype, origin: int, generated: Tensor, row: dict[str, Tensor]
) -> dict[str, Tensor]:
    """Apply `min_tokens`. Says which rows kept a stop id because this shard has no other token to give."""
    ids, counts = row["stop_ids"].clamp(-1, MAX_VOCAB) - origin, row.get("num_stop_ids")
    each_row = torch.arange(len(edited) + 1, device=edited.device)
    seen = with_fp32_masks(edited, dtype) if dtype == torch.float16 else edited
    apply_min_tokens_(seen, each_row, generated, row["min_tokens"], ids, num_stop_ids=counts)
    if dtype == torch.float16:
        edited.masked_fill_(seen == -math.inf, -math.inf)
    listed = (ids >= 0) & (ids < edited.shape[1]) & (generated < row["min_tokens"])[:, None]
    if counts is not None:
        listed &= torch.arange(ids.shape[1], device=ids.device) < counts[:, None]
    columns = ids.long().where(listed, -1)
    return {"held": (listed & (edited.gather(1, columns.clamp(min=0)) != -math.inf)).any(1), "stop_columns": columns}


def _have_other_tokens(tops: Tensor, held: Tensor, dtype: torch.dtype) -> Tensor:
    """[R]. A shard that has only stop ids and masked tokens drops out if another has something better."""
    return ((held == 0) & (tops > highest_masked(dtype))).any(0)
