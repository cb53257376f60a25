"""Follows each request through its grammar, and fills the bitmasks of the grammar ops."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_specops.decoding.matcher import Matcher
from torch_specops.decoding.thinking import Thinking
from torch_specops.packing import Device, cu_rows_from_counts


class Masks(NamedTuple):
    drafts: list[list[int]]
    bitmask: Tensor
    mask_starts: Tensor


class Cursor:
    """One output's place in an `xgrammar.CompiledGrammar` or a `Language`'s grammar. In a thought, anything goes."""

    def __init__(self, grammar: Any, thinking: Thinking | None = None, prompt: Sequence[int] = ()) -> None:
        if isinstance(grammar, Matcher):
            self._matcher, vocab = grammar.fork(), grammar
        else:
            import xgrammar

            self._matcher, vocab = xgrammar.GrammarMatcher(grammar), grammar.tokenizer_info
        self.stop_ids, self.words = set(vocab.stop_token_ids), -(-vocab.vocab_size // 32)
        self._thinking, self._history = thinking or Thinking([], [], 0), list(prompt) if thinking else []
        # Where the answer starts, as seen after each token, and how much of it the matcher has taken.
        self._starts, self._num_matched = [self._thinking.answer_start(self._history)], 0

    def fill(self, bitmask: Tensor, row: int) -> None:
        if self._starts[-1] is None:
            bitmask[row] = -1
        elif self._catch_up():
            self._matcher.fill_next_token_bitmask(bitmask, row)
        else:
            # Half a start marker, or an end marker that a budget forced on an answer which spelled a start marker.
            bitmask[row] = 0
        if (token := self._thinking.next_opening(self._history)) is not None:
            bitmask[row, token // 32] |= torch.tensor(1 << token % 32).int()

    def accept(self, token: int) -> None:
        start, undecided = self._starts[-1], self._thinking.next_opening(self._history) is not None
        self._history.append(token)
        if start is None or undecided:
            start = self._thinking.answer_start(self._history, len(self._history) - 1)
        self._starts.append(start)
        if not self._thinking.end and not self._catch_up():
            raise RuntimeError(f"the grammar refused token {token}, which its own mask allowed")
        self._keep_matched(start is not None and start == self._starts[-2])

    def may_be_forced(self, token: int) -> bool:
        return token in self._thinking.end

    def rollback(self, count: int) -> None:
        start = self._starts[-1]
        del self._history[len(self._history) - count :], self._starts[len(self._starts) - count :]
        self._keep_matched(start == self._starts[-1])

    def fork(self) -> "Cursor":
        other = copy.copy(self)
        other._matcher, other._history, other._starts = self._matcher.fork(), self._history[:], self._starts[:]
        return other

    def _catch_up(self) -> bool:
        for token in self._history[(self._starts[-1] or 0) + self._num_matched :]:
            if not self._matcher.accept_token(token):
                return False
            self._num_matched += 1
        return True

    def _keep_matched(self, same_answer: bool) -> None:
        kept = min(self._num_matched, len(self._history) - (self._starts[-1] or 0)) if same_answer else 0
        self._matcher.rollback(self._num_matched - kept)
        self._num_matched = kept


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
