"""The stages of the sharded step."""

import math
from typing import Any

import torch
from torch import Tensor

from torch_specops.limits import CANDIDATE_FIELDS, CANDIDATE_PIECES, DRAW_BLOCK, GREEDY_BELOW
from torch_specops.reference.batch import filled, live_requests, logsumexp, paths_of, row_status, sampling_rows
from torch_specops.reference.decode_step import apply_controls, decode_step_
from torch_specops.reference.noise import Noise


def edit_shard(logits: Tensor, vocab_start: int, vocab_size: int, **step: Any) -> tuple[Tensor, Tensor]:
    """Apply the processors before `min_tokens` to a copy of a shard, in fp32, and check the values of the later ones.

    Returns:
        edited: the whole blocks that the shard touches, with -inf outside it and in rows that no walk can reach.
            A token that a thinking budget forces is 0 wherever in them it lies.
        rows: [R, 3] each row's parameter slot, position and number of generated tokens; (-1, 0, 0) for such rows.
    """
    end = vocab_start + logits.shape[1]
    whole = logits.new_full((len(logits), end + -end % DRAW_BLOCK), -math.inf, dtype=torch.float32)
    rows, param_slots = filled(logits, (len(logits), 3), 0), torch.full((len(step["cu_rows"]) - 1,), -1)
    rows[:, 0] = -1
    for request, slot, p in live_requests(len(param_slots), step["slots"], step["param_slots"]):
        own = sampling_rows(step["cu_rows"], step["num_prompt_rows"], request)
        param_slots[request] = p
        for j, path in paths_of(step["drafts"], step["parents"], step["flat_drafts"], request, own).items():
            position = int(step["lengths"][slot]) + len(path)
            rows[own[j]] = torch.tensor([p, position, position - int(step["prompt_lengths"][slot])])
            whole[own[j], vocab_start:end] = logits[own[j]]
    apply_controls(whole, step, param_slots)
    return whole[:, vocab_start // DRAW_BLOCK * DRAW_BLOCK :], rows


def weigh_above(logits: Tensor, bounds: Tensor, top: Tensor, temperature: Tensor) -> Tensor:
    """For each bound, the sum of exp((x - top) / temperature) over a row's larger logits, or at 0 their number.

    The result is unspecified for a row with a NaN or, unless it counts, with a logit above `top`.
    """
    values = logits.double()
    weights = ((values - top[:, None]) / temperature[:, None]).exp().where(temperature[:, None] != 0, 1.0)
    return weights[:, None].where(values[:, None] > bounds[:, :, None], 0.0).sum(2).float()


def draw_bids(
    logits: Tensor, lowest: Tensor, temperature: Tensor, seeds: Tensor, positions: Tensor, first_block: int
) -> Tensor:
    """Draw from each of a row's three pieces: its first block, its last block, and those between.

    Another rank may hold more of the first or the last block. Logits below `lowest` are filtered out.

    Returns:
        [R, 3, 5]: the piece's largest logit; the log of the winning block's mass; that block's noise; the winning
        token's score; and that token. Mass and score are relative to the largest logit, and greedy rows have 0 for
        the middle three. A piece without a token has (-inf, 0, 0, 0, 0), and one with NaN or +inf has +inf first.
    """
    candidates, blocks = (
        filled(logits, (len(logits), CANDIDATE_PIECES, CANDIDATE_FIELDS), 0.0),
        logits.shape[1] // DRAW_BLOCK,
    )
    borders = (0, 1, max(blocks - 1, 1), blocks)
    for row, values in enumerate(logits.float().masked_fill(logits.float() < lowest[:, None], -math.inf).tolist()):
        noise = Noise(int(seeds[row]), int(positions[row]))
        for piece in range(CANDIDATE_PIECES):
            own = values[borders[piece] * DRAW_BLOCK : borders[piece + 1] * DRAW_BLOCK] or [-math.inf]
            candidates[row, piece] = torch.tensor(
                _candidate(own, first_block + borders[piece], float(temperature[row]), noise)
            )
    return candidates


def _candidate(values: list[float], first_block: int, temperature: float, noise: Noise) -> list[float]:
    if status := row_status(values):
        return [-math.inf if status == 1 else math.inf, 0, 0, 0, 0]
    top, skipped = max(values), [-math.inf] * (first_block * DRAW_BLOCK)
    if temperature < GREEDY_BELOW:
        return [top, 0, 0, 0, len(skipped) + values.index(top)]
    x = skipped + [(value - top) / temperature for value in values]
    token = noise.draw(x, 0)
    block = token // DRAW_BLOCK
    mass = logsumexp(x[block * DRAW_BLOCK : (block + 1) * DRAW_BLOCK])
    return [top, mass, noise.gumbel(0, block), x[token] + noise.gumbel(1, token), token]


def finish_shards_(verdicts: Tensor, **step: Any) -> tuple[Tensor, ...]:
    """Walk, stop and append, given `verdicts` [R, 2]: each row's token and `Status`."""
    # The whole step, greedy, on rows that leave no choice.
    tokens, status = verdicts.unbind(1)
    logits = torch.full((len(verdicts), max([0, *tokens.tolist()]) + 1), -math.inf)
    logits[status == 0, tokens[status == 0]] = 0.0
    logits[status == 2] = math.nan
    zeros = torch.zeros_like(step["max_tokens"])
    return decode_step_(logits, temperature=zeros.float(), seeds=zeros, **step)[:7]
