import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from torch_specops.enums import Status
from torch_specops.limits import GREEDY_BELOW, MASS_SLACK, MOST_PROBABILITY
from torch_specops.reference.batch import (
    drafts_of,
    filled,
    live_requests,
    parameter,
    row_status,
    sampling_rows,
    softmax,
)
from torch_specops.reference.noise import Noise


@dataclass(frozen=True)
class Row:
    """A sampling row, the draft that it tests, and that draft's probabilities or logits if it has any."""

    values: Tensor
    temperature: float
    scaled_logits: bool
    noise: Noise
    draft: int
    proposal: Tensor | None
    from_logits: bool

    @cached_property
    def logits(self) -> list[float]:
        return self.values.tolist()

    @cached_property
    def x(self) -> list[float]:
        return _scaled(self.logits, self.temperature, self.scaled_logits)

    @cached_property
    def q(self) -> list[float] | None:
        """None if there is no draft to test. A draft past the vocabulary is tested, and fails."""
        if self.proposal is None or self.draft < 0:
            return None
        given = self.proposal.tolist()
        if self.from_logits and row_status(given) != 0:
            return None
        q = softmax(given, self.temperature) if self.from_logits else given
        return q if self.draft >= len(q) or q[self.draft] != 0 else None

    @cached_property
    def status(self) -> int:
        """Of the logits, and of the draft's own probability. The rest of q counts only where its residual does."""
        own = (self.q or [])[self.draft : self.draft + 1]
        return row_status(self.logits) or (0 if are_probabilities(own) else Status.NOT_PROBABILITIES.value)


def are_probabilities(entries: list[float]) -> bool:
    return all(0 <= entry <= MOST_PROBABILITY for entry in entries)


def is_distribution(q: list[float]) -> bool:
    return are_probabilities(q) and abs(math.fsum(q) - 1) <= MASS_SLACK


def verify_drafts(
    logits: Tensor,
    cu_rows: Tensor,
    drafts: Tensor,
    temperature: Tensor,
    seeds: Tensor,
    seq_lens: Tensor,
    *,
    num_acceptable: Tensor | None = None,
    draft_probs: Tensor | None = None,
    num_prompt_rows: Tensor | None = None,
    draft_logits: Tensor | None = None,
    param_slots: Tensor | None = None,
    flat_drafts: bool = False,
    k: int | None = None,
    scaled_logits: bool = False,
    block: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Emit one token for each sampling row, and go on to the next row only while the drafts are accepted.

    With deterministic drafts, such as n-gram ones, the token depends on the seed, the position and the row but not
    on the drafts, so a seed gives the same text with and without speculation. With `draft_probs` or `draft_logits`
    this is rejection sampling, or block verification. With K = 0 it is a plain sampler.

    Args:
        logits: [R, V]. Rows that the walk does not reach affect nothing, unless `block` looks ahead to them.
        cu_rows: [B+1] each request's first row. A request has at most K+1 sampling rows.
        drafts: [B, K], padded with negative ids.
        temperature: [P]; below 1e-5 is greedy, with the lowest id on ties.
        seeds: [P].
        seq_lens: [B] lengths before this step; row j draws the noise of position `seq_lens[b] + j`.
        num_acceptable: [B] from `grammar_reject_drafts`; the walk ends on that row at the latest. With
            `draft_probs`, leave a banned draft in place: replacing it by -1 biases the result.
        draft_probs: [B, K, V] the distribution q that each draft was drawn from, after temperature and filtering.
            A row is flagged `NOT_PROBABILITIES` if its draft's entry is NaN or outside 0 to 1. Unless the draft is
            accepted, so is a row with any such entry, or whose sum is not within 0.1 of 1. An entry of 0 for the
            draft leaves it untested, like padding.
        num_prompt_rows: [B] leading rows that are not sampled.
        draft_logits: [P, K, V] in place of `draft_probs`: q is `softmax(draft_logits / temperature)`. A row that
            has no softmax (NaN, +inf or all -inf) leaves its draft untested, like padding.
        param_slots: [B] each request's row in the [P] tensors; negative emits nothing. Default: row b.
        flat_drafts: `drafts` is [R], each row's input token, so that row r tests `drafts[r + 1]`.
        k: K, with `flat_drafts`.
        scaled_logits: `logits` are already divided by the temperature, which then only marks greedy requests and
            scales `draft_logits`.
        block: test a request's drafts together, so that a likely draft can make up for an unlikely one before it.
            That is as exact as rejection sampling, and accepts more. It needs a distribution, and drafts whose
            noise no later step repeats, such as those of `sample_drafts(with_distribution=True)`.

    Returns:
        new_tokens: [B, K+1] int32, padded with -1.
        num_new: [B] int32.
        status: [B] int32 `Status`. A flagged row emits nothing; the tokens before it stay.

    Example:
        >>> logits = torch.tensor([[0.0, 9.0, 0.0], [9.0, 0.0, 0.0], [0.0, 0.0, 9.0]])
        >>> greedy, seeds, seq_lens = torch.tensor([0.0]), torch.tensor([0]), torch.tensor([5])
        >>> verified = verify_drafts(logits, torch.tensor([0, 3]), torch.tensor([[1, 2]]), greedy, seeds, seq_lens)
        >>> verified.new_tokens.tolist(), verified.num_new.tolist()
        ([[1, 0, -1]], [2])
    """
    batch = len(seq_lens)
    new_tokens = filled(logits, (batch, (drafts.shape[1] if k is None else k) + 1), -1)
    num_new, status = filled(logits, (batch,), 0), filled(logits, (batch,), 0)
    for request, p in live_requests(batch, param_slots):
        rows = sampling_rows(cu_rows, num_prompt_rows, request)
        own_drafts, own_temperature = [*drafts_of(drafts, flat_drafts, request, rows), -1], parameter(temperature, p)
        table, entry = (draft_logits, p) if draft_probs is None else (draft_probs, request)
        proposals = None if table is None or own_temperature < GREEDY_BELOW else table[entry]
        chain = []
        for j, row in enumerate(rows if num_acceptable is None else rows[: int(num_acceptable[request]) + 1]):
            noise = Noise(int(seeds[p]), int(seq_lens[request]) + j)
            proposal = None if proposals is None or j == len(proposals) else proposals[j]
            drafted = own_drafts[j], proposal, draft_probs is None
            chain.append(Row(logits[row], own_temperature, scaled_logits, noise, *drafted))
        tokens, status[request] = (_verify_block if block and proposals is not None else _verify_in_turn)(chain)
        new_tokens[request, : len(tokens)], num_new[request] = torch.tensor(tokens), len(tokens)
    return new_tokens, num_new, status


def _verify_in_turn(chain: list[Row]) -> tuple[list[int], int]:
    """The tokens and the status. A draft without a distribution must be the row's own token."""
    tokens: list[int] = []
    for row in chain:
        if row.status:
            return tokens, row.status
        if row.q is None:
            token = plain_token(row.logits, row.temperature, row.scaled_logits, row.noise)
            if row.proposal is not None or token != row.draft:
                return [*tokens, token], 0
        else:
            p = softmax(row.x, 1.0)
            if row.draft >= len(p) or row.noise.uniform(2, 0) * row.q[row.draft] >= p[row.draft]:
                if not is_distribution(row.q):
                    return tokens, Status.NOT_PROBABILITIES.value
                return [*tokens, recover(row.x, residual(p, row.q), row.noise)], 0
        tokens.append(row.draft)
    return tokens, 0


def _verify_block(chain: list[Row]) -> tuple[list[int], int]:
    """Sun et al., arXiv 2403.10444. Each prefix of the drafts is tested, and the longest that stands is accepted."""
    prefix: list[int] = []
    longest, weight, uniform = (prefix, 0), 1.0, 0.0
    for j, row in enumerate(chain):
        if row.status or row.q is None:
            if uniform >= weight:
                return longest
            return (prefix, row.status) if row.status else ([*prefix, row.noise.draw(row.x, 0)], 0)
        p = softmax(row.x, 1.0)
        left = residual([weight * mass for mass in p], row.q)
        if not is_distribution(row.q):
            longest = (prefix, Status.NOT_PROBABILITIES.value) if uniform < weight else longest
        # uniform < Z / (Z + 1 - weight), where Z is the mass that is left and 0 / 0 is 1.
        elif uniform * (1 - weight) <= math.fsum(left) * (1 - uniform):
            longest = [*prefix, recover(row.x, left, row.noise)], 0
        weight = min(1.0, weight * p[row.draft] / row.q[row.draft]) if row.draft < len(p) else 0.0
        # The next step may test this position again, in a lower slot, and must then get another number.
        prefix, uniform = [*prefix, row.draft], row.noise.uniform(2, j)
    # `num_acceptable` has ended the chain on a draft, after which there is no row to draw from.
    return (prefix, 0) if uniform < weight else longest


def plain_token(values: list[float], temperature: float, scaled_logits: bool, noise: Noise) -> int:
    """The token that a row gives whatever the drafts are."""
    if temperature < GREEDY_BELOW:
        return values.index(max(values))
    return noise.draw(_scaled(values, temperature, scaled_logits), 0)


def _scaled(values: list[float], temperature: float, scaled_logits: bool) -> list[float]:
    top = max(values)
    return [(value - top) / (1.0 if scaled_logits else temperature) for value in values]


def residual(p: list[float], q: list[float]) -> list[float]:
    return [max(target - drafted, 0.0) for target, drafted in zip(p, q, strict=True)]


def recover(x: list[float], left: list[float], noise: Noise) -> int:
    return noise.draw([math.log(mass) if mass > 0 else -math.inf for mass in left] if any(left) else x, 3)
