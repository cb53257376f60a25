"""Finds each row's lowest surviving logit over all ranks.

A row whose `top_k` fits a list of leaders is settled by the first collective. The others search, one digit with each
collective, and meanwhile the listed rows are not read. Whatever a row has one of is a column here, [R, 1].
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from torch_specops.distributed.exchange import Collective
from torch_specops.distributed.leaders import lowest_leader, own_leaders
from torch_specops.distributed.logits import below, total_of, weights_of
from torch_specops.distributed.search import Search
from torch_specops.limits import MAX_TOP_N, SHARD_LEADERS, SPARE_LEADERS
from torch_specops.ops._processors import apply_top_k_top_p_
from torch_specops.ops.shard_stages import draw_bids, weigh_above

# Takes this rank's [R, n], which begins with its largest logit. Gives every rank's, with -inf from those that drop out
# of a row, and the rows [R] that this one drops out of.
FirstRound = Callable[[Tensor], tuple[Tensor, Tensor]]


def needed_top_k(row: dict[str, Tensor], vocab_size: int) -> Tensor:
    """How many of a row's largest logits decide its top-k and top-p: all for top-p alone, and none without either."""
    top_k = row["top_k"].long().masked_fill(row["top_k"] <= 0, vocab_size).clamp(max=vocab_size)
    filtered = (top_k < vocab_size) | (row["top_p"] < 1) if "top_p" in row else top_k < vocab_size
    return top_k * (filtered & (row["temperature"] > 0))


@dataclass
class Filtering:
    """Every logit fits `dtype`. In `row`, `top_k` is `needed_top_k`, and a greedy row has temperature 0."""

    first_round: FirstRound
    all_reduce: Collective
    edited: Tensor
    dtype: torch.dtype
    vocab_size: int

    def lowest_kept(self, row: dict[str, Tensor], max_top_k: int | None) -> Tensor:
        """[R], with -inf for a row that is not filtered."""
        self.row = {name: value[:, None] for name, value in row.items()}
        self.temperature, self.reads = self.row["temperature"], self.row["temperature"] > 0
        # The first digit must fit the first collective.
        self.digits = (6, 9, 9, 8) if self.dtype == torch.float32 else (6, 5, 5)
        lowest = self._with_top_k(max_top_k) if "top_k" in self.row else self._without_top_k()
        return lowest.minimum(self.top).masked_fill(self.temperature == 0, -math.inf)[:, 0]

    def _without_top_k(self) -> Tensor:
        # A greedy draw is the quickest read of the largest logit.
        zeros, seeds = torch.zeros_like(self.temperature[:, 0]), self.row["seeds"][:, 0]
        self.top = draw_bids(self.edited, zeros - math.inf, zeros, seeds, seeds, 0)[..., :1].amax(1)
        if "min_p" in self.row:
            floor = self._meet(self.top)[1]
            return self._top_p(self.row["top_p"] < 1, floor) if "top_p" in self.row else floor
        # With no floor to wait for, each rank weighs the first digit against its own largest logit.
        search = Search(self.row["top_p"] < 1, self.dtype, self.digits)
        own = self._masses(search, self._negligible(), search.bounds[:, :1])
        sent, floor = self._meet(torch.cat([self.top, own], 1))
        masses = total_of(weights_of(sent[..., :1], sent[..., 1:].clamp(min=0), floor, self.top, self.temperature), 0)
        return self._finish_top_p(search, masses, masses[:, :1], floor)

    def _with_top_k(self, max_top_k: int | None) -> Tensor:
        top_k, top_p = self.row["top_k"], self.row.get("top_p")
        size = min((max_top_k or SHARD_LEADERS) + SPARE_LEADERS, MAX_TOP_N)
        own, listed = own_leaders(self.edited, top_k, self.reads, size), top_k <= size
        if max_top_k is None:
            # Top-p needs the mass that top-k leaves, so it can only begin beside top-k's last digit.
            digits = (6, 10) if top_p is not None and self.dtype != torch.float32 else self.digits
            search, self.top = Search(~listed & (top_k < self.vocab_size), self.dtype, digits), own[:, :1]
            # What is below a shard's own k-th largest need not be counted.
            each_row = torch.arange(len(own) + 1, device=own.device)
            apply_top_k_top_p_(self.edited, each_row, search.wanted[:, 0].float(), top_k=top_k[:, 0])
            counts = self._counts(search)
            own = own.where(listed, torch.cat([self.top, counts, own[:, 1 + counts.shape[1] :]], 1))
        sent, floor = self._meet(own)
        lowest = lowest_leader(sent, top_k, top_p, floor, self.top, self.temperature).where(listed & (top_k > 0), floor)
        if max_top_k is not None:
            return lowest

        search.settle(sent[..., 1 : 1 + counts.shape[1]].clamp(min=0).int().sum(0) >= top_k)
        while len(search.digits) > (top_p is not None):
            search.settle(self.all_reduce(self._counts(search)) >= top_k)
        if top_p is None:
            return search.raised(lowest)
        return self._top_p(~listed & (top_p < 1), lowest, search)

    def _meet(self, own: Tensor) -> tuple[Tensor, Tensor]:
        """The first collective. Gives what the ranks sent, and the floor that min-p sets."""
        sent, dropped = self.first_round(own)
        self.top, self.reads = sent[..., :1].amax(0), self.reads & ~dropped[:, None]
        if "min_p" not in self.row:
            return sent, torch.full_like(self.top, -math.inf)
        drop = self.temperature * self.row["min_p"].log()
        floor = self.top + drop
        # With a large top and a small temperature, the rounding of that sum alone can admit a wrong token.
        return sent, torch.where(floor - self.top < drop, -below(-floor), floor)

    def _top_p(self, wanted: Tensor, lowest: Tensor, by_count: Search | None = None) -> Tensor:
        """Its first round also weighs all that survives so far, and settles the last digit of `by_count`."""
        search, floor = Search(wanted, self.dtype, (8,) * self.dtype.itemsize), self._negligible().maximum(lowest)
        if by_count is None:
            masses = self.all_reduce(self._masses(search, floor, below(lowest)))
            return self._finish_top_p(search, masses, masses[:, :1], lowest)
        last = by_count.bounds
        own = [self._counts(by_count), self._masses(search, floor, by_count.raised(below(lowest)))]
        counts, masses = self.all_reduce(torch.cat(own, 1)).split([each.shape[1] for each in own], 1)
        by_count.settle(counts >= self.row["top_k"])
        lowest = by_count.raised(lowest)
        # Each value of a last digit is one logit, so its count gives its mass.
        within = weights_of(last[:, 1:], counts[:, :-1] - counts[:, 1:], lowest, self.top, self.temperature)
        return self._finish_top_p(search, masses, masses[:, :1] + total_of(within, 1)[:, None], lowest)

    def _finish_top_p(self, search: Search, masses: Tensor, total: Tensor, lowest: Tensor) -> Tensor:
        goal, floor = self.row["top_p"] * total, self._negligible().maximum(lowest)
        search.settle((masses >= goal) | (search.bounds < floor))
        while search.digits:
            search.settle((self.all_reduce(self._masses(search, floor)) >= goal) | (search.bounds < floor))
        return search.raised(lowest)

    def _negligible(self) -> Tensor:
        """All logits below this together weigh less than top-p filters out."""
        return self.top + self.temperature * ((1 - self.row["top_p"]) / (2 * self.vocab_size)).log()

    def _counts(self, search: Search) -> Tensor:
        return self._weigh(search.wanted, search.bounds, torch.zeros_like(self.top))

    def _masses(self, search: Search, floor: Tensor, first: Tensor | None = None) -> Tensor:
        """0 for a bound below `floor`. `first` takes the place of the first bound, which settles nothing."""
        bounds = search.bounds.masked_fill(search.bounds < floor, math.inf)
        bounds = bounds if first is None else torch.cat([first, bounds[:, 1:]], 1)
        return self._weigh(search.wanted, bounds, self.temperature)

    def _weigh(self, wanted: Tensor, bounds: Tensor, temperature: Tensor) -> Tensor:
        """A bound of +inf costs nothing."""
        bounds = bounds.masked_fill(bounds >= self.top.masked_fill(~(wanted & self.reads), -math.inf), math.inf)
        return weigh_above(self.edited, bounds, self.top[:, 0], temperature[:, 0])
