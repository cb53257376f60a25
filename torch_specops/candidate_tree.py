"""Grows a draft head's trees level by level, with static shapes and no wait for the device."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_specops.limits import MAX_DRAFTS
from torch_specops.ops.drafting import SelectedDrafts, select_drafts


class Level(NamedTuple):
    """All nodes that the head is fed in this step, as `prepare_inputs` takes them. The newest level comes last."""

    drafts: Tensor
    parents: Tensor
    first_draft: int


class CandidateTree:
    """One step's candidates for a batch, grown as EAGLE-2 does: each pass of the head expands the best new nodes.

    Call `add` after each pass, `expand` before each further one, and `select` at the end.

    Example:
        >>> t, tree = torch.tensor, CandidateTree()
        >>> tree.add(t([[5, 6]]), t([[0.3, 0.6]]).log(), t([0, 1]))
        >>> tree.expand(1).drafts.tolist()
        [[6]]
        >>> tree.add(t([[7, 8]]), t([[0.9, 0.1]]).log(), t([0, 1]))
        >>> [each.tolist() for each in tree.select(3)[:2]]
        [[[6, 7, 5]], [[-1, 0, -1]]]
    """

    def __init__(self) -> None:
        # Levels of (drafts, parents, path logprobs). Only fed nodes have children, so every parent counts those.
        self._fed: list[tuple[Tensor, Tensor, Tensor]] = []
        self._leaves: list[tuple[Tensor, Tensor, Tensor]] = []
        self._first_draft = 0

    def add(self, children: Tensor, logprobs: Tensor, cu_rows: Tensor) -> None:
        """Take `sample_drafts`' results [R, c]. A request's rows are its root, or else the nodes from `expand`."""
        if len(self._leaves) != len(self._fed):
            raise RuntimeError("this level has its children already: call expand before add")
        above = self._fed[-1][2] if self._fed else logprobs.new_zeros(len(cu_rows) - 1, 1)
        nodes = torch.arange(above.shape[1], device=children.device)
        rows = cu_rows[:-1, None] + nodes
        # A node that got no row reads one of padding.
        rows = rows.where(rows < cu_rows[1:, None], -1)
        drafts = pad(children, (0, 0, 0, 1), value=-1)[rows]
        scores = above[..., None] + pad(logprobs, (0, 0, 0, 1))[rows]
        parents = (nodes + self._first_draft if self._fed else nodes - 1)[:, None].expand_as(drafts)
        self._leaves.append((drafts.flatten(1), parents.flatten(1), scores.flatten(1)))
        self._rows = rows[..., None].expand_as(drafts).flatten(1)

    def expand(self, width: int) -> Level:
        """Choose up to `width` of each request's newest nodes for the head's next pass."""
        if len(self._leaves) == len(self._fed):
            raise RuntimeError("there are no new nodes: call add before expand")
        if not 1 <= width <= MAX_DRAFTS:
            raise ValueError(f"width must be between 1 and {MAX_DRAFTS}, got {width}")
        drafts, parents, scores = self._leaves[-1]
        chosen, _, sources = select_drafts(drafts, torch.full_like(drafts, -1), scores, width)
        places = sources.long().clamp(min=0)
        self._first_draft = sum(level[0].shape[1] for level in self._fed)
        self._fed.append((chosen, parents.gather(1, places), scores.gather(1, places)))
        self._parent_rows = self._rows.gather(1, places)
        # Padding names node 0, which is then chosen already or no node.
        self._leaves[-1] = drafts.scatter(1, places, -1), parents, scores
        fed_drafts, fed_parents, _ = (torch.cat(each, 1) for each in zip(*self._fed, strict=True))
        return Level(fed_drafts, fed_parents, self._first_draft)

    def parent_rows(self, requests: Tensor, nodes: Tensor) -> Tensor:
        """For each input of `prepare_inputs`, the row of the last `add` that drafted it; any row for padding."""
        places = (nodes - 1 - self._first_draft).clamp(min=0)
        return self._parent_rows[requests.clamp(min=0), places].clamp(min=0)

    def select(self, k: int, *, budget: Tensor | None = None) -> SelectedDrafts:
        """`select_drafts` on all levels, which may hold 1,024 nodes for a request. A fed node counts twice."""
        if not self._leaves:
            raise RuntimeError("there are no nodes: call add before select")
        drafts, parents, scores = (torch.cat(each, 1) for each in zip(*self._fed, *self._leaves, strict=True))
        return select_drafts(drafts, parents, scores, k, budget=budget)
