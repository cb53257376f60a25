"""Follows each request through its xgrammar grammar, and fills the bitmasks of the grammar ops."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_specops.packing import Device, cu_rows_from_counts


class Masks(NamedTuple):
    drafts: list[list[int]]
    bitmask: Tensor
    mask_starts: Tensor


class Cursor:
    """One output's place in an `xgrammar.CompiledGrammar`.

    With `after`, anything goes until those tokens have come. The first of them may be the last of `seen`.
    """

    def __init__(self, grammar: Any, after: Sequence[int] = (), seen: Sequence[int] = ()) -> None:
        import xgrammar

        self.stop_ids = set(grammar.tokenizer_info.stop_token_ids)
        self.words: int = xgrammar.get_bitmask_shape(1, grammar.tokenizer_info.vocab_size)[1]
        self._matcher, self._num_matched, self._stuck = xgrammar.GrammarMatcher(grammar), 0, False
        self._marker, self._before = list(after), list(seen[len(seen) - min(len(seen), len(after)) :])

    def fill(self, bitmask: Tensor, row: int) -> None:
        if self._waits() or self._stuck:
            bitmask[row] = 0 if self._stuck else -1
        else:
            self._matcher.fill_next_token_bitmask(bitmask, row)

    def accept(self, token: int) -> None:
        if self._waits():
            self._before.append(token)
        elif self._matcher.accept_token(token):
            self._num_matched += 1
        elif self._marker:
            # An answer that opens a thought of its own gets the end marker forced on it, whatever the mask says.
            self._stuck = True
        else:
            raise RuntimeError(f"the grammar refused token {token}, which its own mask allowed")

    def may_be_forced(self, token: int) -> bool:
        return token in self._marker

    def rollback(self, count: int) -> None:
        matched = min(count, self._num_matched)
        self._matcher.rollback(matched)
        self._num_matched -= matched
        del self._before[len(self._before) - (count - matched) :]

    def fork(self) -> "Cursor":
        other = copy.copy(self)
        other._matcher, other._before = self._matcher.fork(), list(self._before)
        return other

    def _waits(self) -> bool:
        return bool(self._marker) and self._before[-len(self._marker) :] != self._marker


class Grammars:
    """Where each request, or each beam, stands in its grammar: at first `count` of them, in one."""

    def __init__(self, grammar: Any, count: int) -> None:
        self._cursors: list[Cursor | None] = [Cursor(grammar) for _ in range(count)]

    @classmethod
    def of(cls, cursors: Sequence[Cursor | None]) -> "Grammars":
        """For requests with different grammars, or with none."""
        grammars = cls(None, 0)
        grammars._cursors = list(cursors)
        return grammars

    def fill_masks(self, drafts: Sequence[Sequence[int]], device: Device = None, *, sampled: bool = False) -> Masks:
        """A mask for each sampling row, and the drafts to verify. The matchers are left where they were.

        Args:
            drafts: each request's drafts.
            device: where the masks go.
            sampled: False is for drafts verified without a distribution, such as n-gram ones: they are cut before
                the first that is banned or would end the grammar. True is for drafts verified with `draft_probs` or
                `draft_logits`, where that cut would bias the text: they are cut after that draft, so that it is
                tested. The row after it bans nothing: only a stop id can reach it, and `check_stop` drops what follows.
        """
        return self.fill_tree_masks(drafts, [range(-1, len(own) - 1) for own in drafts], device, sampled=sampled)[0]

    def fill_tree_masks(
        self,
        drafts: Sequence[Sequence[int]],
        parents: Sequence[Sequence[int]],
        device: Device = None,
        *,
        sampled: bool = False,
    ) -> tuple[Masks, list[list[int]]]:
        """As `fill_masks`, for trees: a cut takes a draft's descendants too. Also returns the kept drafts' parents."""
        starts = cu_rows_from_counts([len(own) + 1 for own in drafts])
        words = max((cursor.words for cursor in self._cursors if cursor), default=1)
        bitmask = torch.zeros(int(starts[-1]), words, dtype=torch.int32)
        trees = [
            _fill_tree(cursor, own, links, bitmask[start:], sampled) if cursor else (list(own), list(links))
            for cursor, own, links, start in zip(self._cursors, drafts, parents, starts.tolist(), strict=False)
        ]
        free = torch.tensor([cursor is None for cursor in self._cursors], dtype=torch.bool)
        masks = Masks([kept for kept, _ in trees], bitmask.to(device), starts[:-1].masked_fill(free, -1).to(device))
        return masks, [links for _, links in trees]

    def advance(self, parents: Sequence[int], new_tokens: Sequence[Sequence[int]]) -> None:
        """Go on with these matchers, which may repeat, and feed each its new tokens."""
        last_use = {parent: place for place, parent in enumerate(parents)}
        cursors, self._cursors = self._cursors, []
        for place, (parent, tokens) in enumerate(zip(parents, new_tokens, strict=True)):
            if cursor := cursors[parent]:
                cursor = cursor if place == last_use[parent] else cursor.fork()
                for token in tokens:
                    cursor.accept(token)
            self._cursors.append(cursor)


def _fill_tree(
    cursor: Cursor, drafts: Sequence[int], parents: Sequence[int], bitmask: Tensor, sampled: bool
) -> tuple[list[int], list[int]]:
    """Fill one request's rows depth first, and return the drafts that stay and their parents, in that order."""
    children: dict[int, list[int]] = {}
    for node, parent in enumerate(parents):
        children.setdefault(parent, []).append(node)
    kept: list[int] = []
    kept_parents: list[int] = []
    cursor.fill(bitmask, 0)
    # Each node waits with its parent's row and depth.
    waiting, num_fed = [(node, 0, 0) for node in reversed(children.get(-1, []))], 0
    while waiting:
        node, row, depth = waiting.pop()
        # Asking the mask first spares xgrammar a special token, which it would warn about.
        goes_on = drafts[node] not in cursor.stop_ids and _allows(bitmask[row], drafts[node])
        if goes_on or sampled:
            kept.append(drafts[node])
            kept_parents.append(row - 1)
            # A thinking budget can force a banned draft, and then nothing may follow it.
            bitmask[len(kept)] = 0 if cursor.may_be_forced(drafts[node]) else -1
        if goes_on:
            cursor.rollback(num_fed - depth)
            cursor.accept(drafts[node])
            num_fed = depth + 1
            cursor.fill(bitmask, len(kept))
            waiting += [(child, len(kept), num_fed) for child in reversed(children.get(node, []))]
    cursor.rollback(num_fed)
    return kept, kept_parents


def _allows(mask: Tensor, token: int) -> bool:
    return 0 <= token < 32 * len(mask) and bool(int(mask[token // 32]) >> token % 32 & 1)
