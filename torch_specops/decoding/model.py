"""Runs a transformers causal LM on a ragged batch whose requests accept different numbers of drafts."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_specops.decoding.architecture import Architecture
from torch_specops.decoding.few_rows import FewRows
from torch_specops.ops.drafting import tree_layout
from torch_specops.packing import padded

# Compacting copies columns, so it waits until this share of them can be saved.
_MAX_WASTE = 0.125
# A mask has an entry for each pair of tokens. So a longer prompt gets no tree, and passes a window in pieces.
_PIECE = 512
HOLE = -1

Lists = Sequence[Sequence[int]]
# What the last prompt left, for its samples where those cannot share a batch.
Prefilled = dict[tuple[tuple[int, ...], int], Any]


class CachedModel:
    """A model and its KV cache. Padding and rejected drafts stay in the cache as holes that attention masks out."""

    def __init__(
        self, model: Any, architecture: Architecture, batch_size: int, prefilled: Prefilled | None = None
    ) -> None:
        self._model, self._device, self._dtype = model, model.device, model.dtype
        self.architecture = architecture
        self._prefilled, self._few_rows = prefilled, FewRows(model)
        self._clear(batch_size)

    def _clear(self, batch_size: int) -> None:
        self._cache = self.architecture.new_cache()
        # Each cache entry's token and node, [B, columns]. A node is a hole, 0 for the history, or i + 1 for draft i,
        # which is its row in `tree_layout`. They stay on the host, so that reading them never waits.
        self._ids = torch.zeros(batch_size, 0, dtype=torch.int64)
        self._nodes = torch.zeros_like(self._ids)
        self._num_drafts = [0] * batch_size
        # The first columns, which the sliding layers hold no more.
        self._dropped = 0

    def room(self, lengths: Sequence[int]) -> list[int]:
        """The most drafts that may follow each of these histories on one path."""
        context, rotary = self.architecture.context, self.architecture.rotary
        # Under a fixed width, the longest history must still fit when it is padded to the longest drafts.
        longest = max((own for own in lengths if own < context), default=0) if self.architecture.fixed_width else 0
        return [max(min(context - max(length, longest), rotary.room(length)), 0) for length in lengths]

    def takes_trees(self, num_tokens: int) -> bool:
        """Whether drafts may branch in a pass that also feeds this many tokens of a history."""
        return self.architecture.takes_masks and num_tokens <= _PIECE

    def forward(
        self, tokens: Lists, num_rows: Sequence[int], drafts: Lists | None = None, parents: Lists | None = None
    ) -> Tensor:
        """Feed each request its tokens and then its drafts; return the last `num_rows[b]` rows' logits, as fp32 [R, V].

        Drafts are numbered on from pass to pass until `keep`, and `parents` covers them all. None is for chains.
        """
        rotary, drafts = self.architecture.rotary, drafts or [()] * len(tokens)
        if rotary.refills and 0 < self._longest() <= rotary.switch < self._longest() + max(map(len, tokens)):
            seen = (ids[nodes == 0].tolist() for ids, nodes in zip(self._ids, self._nodes, strict=True))
            tokens = [[*old, *new] for old, new in zip(seen, tokens, strict=True)]
            self._clear(len(tokens))
        apart = self.architecture.stateful or self._prefilled is not None
        if not self._nodes.shape[1] and (apart or len(set(map(tuple, tokens))) < len(tokens)):
            return self._start(tokens, num_rows, drafts, parents)
        return self._feed_in_pieces(tokens, num_rows, drafts, parents)

    def keep(self, paths: Lists) -> None:
        """The drafts on these rows of each request's tree join its history, and the others are forgotten."""
        if not any(self._num_drafts):
            return
        fates = [[HOLE, 0, *[HOLE] * max(self._num_drafts)] for _ in paths]
        for fate, path in zip(fates, paths, strict=True):
            for node in path:
                fate[node + 1] = 0
        self._nodes, self._num_drafts = torch.tensor(fates).gather(1, self._nodes + 1), [0] * len(paths)

    def select(self, rows: Sequence[int]) -> None:
        """Go on with these requests, which may repeat, as beams do."""
        index = torch.tensor(rows)
        self._ids, self._nodes = self._ids[index], self._nodes[index]
        self._num_drafts = [self._num_drafts[row] for row in rows]
        self._cache.reorder_cache(index)

    def forget(self, rows: Sequence[int]) -> None:
        """These requests start again from no history."""
        self._nodes[list(rows)] = HOLE

    def _longest(self) -> int:
        return int((self._nodes == 0).sum(1).max())

    def _start(self, tokens: Lists, num_rows: Sequence[int], drafts: Lists, parents: Lists | None) -> Tensor:
        """Feed each distinct prompt once, and then the drafts."""
        sizes = list(map(min, map(len, drafts), num_rows))
        wishes = [(tuple(own), count - size) for own, count, size in zip(tokens, num_rows, sizes, strict=True)]
        # Sorting leaves each prompt the most rows that any of its requests wants.
        most = dict(sorted(wishes))
        prefilled, self._prefilled = self._prefilled, None
        if prefilled is not None and wishes[0] in prefilled:
            logits, self._cache, self._ids, self._nodes, self._dropped = copy.deepcopy(prefilled[wishes[0]])
        else:
            logits = self._prefill(list(most), list(most.values()))
            if prefilled is not None:
                prefilled.clear()
                prefilled[wishes[0]] = copy.deepcopy((logits, self._cache, self._ids, self._nodes, self._dropped))
        places, parts = {prompt: place for place, prompt in enumerate(most)}, logits.split(list(most.values()))
        self.select([places[prompt] for prompt, _ in wishes])
        before = [parts[places[prompt]][most[prompt] - count :] for prompt, count in wishes]
        after = self._feed([()] * len(tokens), sizes, drafts, parents) if any(drafts) else logits[:0]
        return torch.cat([part for pair in zip(before, after.split(sizes), strict=True) for part in pair])

    def _prefill(self, prompts: Lists, num_rows: Sequence[int]) -> Tensor:
        self._clear(len(prompts))
        return self._feed_in_pieces(prompts, num_rows, [()] * len(prompts), None)

    def _piece(self, tokens: Lists) -> int:
        """The most of a request's tokens for one pass."""
        architecture, most = self.architecture, max(map(len, tokens))
        if architecture.fixed_width and self._longest() + most > architecture.context:
            return architecture.context + 1 - int(((self._nodes == 0).sum(1) + torch.tensor([*map(len, tokens)])).max())
        return _PIECE if architecture.window and most <= architecture.rotary.switch else most

    def _feed_in_pieces(self, tokens: Lists, num_rows: Sequence[int], drafts: Lists, parents: Lists | None) -> Tensor:
        if max(map(len, tokens)) <= (size := self._piece(tokens)):
            return self._feed(tokens, num_rows, drafts, parents)
        logits = torch.empty(sum(num_rows), self.architecture.vocab_size, dtype=torch.float32, device=self._device)
        # The places of the rows that each request is still owed.
        places = torch.arange(len(logits), device=self._device).split(list(num_rows))
        while max(map(len, tokens)) > size:
            pieces = [own[:-1][:size] for own in tokens]
            tokens = [own[len(piece) :] for own, piece in zip(tokens, pieces, strict=True)]
            counts = [
                max(len(owed) - len(own) - len(more), 0) for owed, own, more in zip(places, tokens, drafts, strict=True)
            ]
            now = [owed[:count] for owed, count in zip(places, counts, strict=True)]
            logits[torch.cat(now)] = self._feed(pieces, counts, [()] * len(tokens), None)
            places = tuple(owed[count:] for owed, count in zip(places, counts, strict=True))
        logits[torch.cat(places)] = self._feed(tokens, list(map(len, places)), drafts, parents)
        return logits

    def _feed(self, tokens: Lists, num_rows: Sequence[int], drafts: Lists, parents: Lists | None) -> Tensor:
        inputs, labels = [], []
        for row, (sure, drafted) in enumerate(zip(tokens, drafts, strict=True)):
            first = self._num_drafts[row] + 1
            inputs.append([*sure, *drafted])
            labels.append([*[0] * len(sure), *range(first, first + len(drafted))])
            self._num_drafts[row] += len(drafted)
        width = max(map(len, inputs))
        self._tidy(width)
        # Padding on the right needs no mask in its own pass.
        has_holes = bool((self._nodes == HOLE).any())
        arguments: dict[str, Any] = {"input_ids": padded(inputs, width, 0).long()}
        self._ids = torch.cat([self._ids, arguments["input_ids"]], dim=1)
        self._nodes = torch.cat([self._nodes, padded(labels, width, HOLE)], dim=1)

        depths, ancestry = self._nodes.clamp(min=0), None
        if parents is not None and any(parent != draft - 1 for own in parents for draft, parent in enumerate(own)):
            links = padded(parents, max(self._num_drafts))
            node_depths, ancestry = tree_layout(torch.zeros_like(links), links)
            depths = node_depths.gather(1, depths)
        positions = ((self._nodes == 0).cumsum(1) - 1).clamp(min=0) + depths
        if "position_ids" in self.architecture.keywords:
            arguments["position_ids"] = positions[:, -width:]
        if self.architecture.rotary.drifts and positions.max() + 1 >= self.architecture.rotary.switch:
            # The model would keep the frequencies of its longest text so far, which may be another call's.
            for module in self._model.modules():
                vars(module).update({name: 0 for name in vars(module) if name.endswith("max_seq_len_cached")})
        # The model's own masks go by columns, which is right for chains unless a window has holes in it.
        if ancestry is not None or (has_holes and self.architecture.window and self.architecture.takes_masks):
            arguments["attention_mask"] = self._masks(positions, ancestry, width)
        elif has_holes:
            arguments["attention_mask"] = (self._nodes != HOLE).long()
        return self._run(arguments, list(map(len, inputs)), num_rows)

    def _masks(self, positions: Tensor, ancestry: Tensor | None, width: int) -> Tensor | dict[str, Tensor]:
        """[B, 1, width, columns] to add to the attention scores; one for each type of layer, if there are two."""
        nodes, columns = self._nodes.clamp(min=0), torch.arange(self._nodes.shape[1])
        sees = (self._nodes != HOLE)[:, None] & (columns <= columns[-width:, None])
        if ancestry is not None:
            by_node = ancestry.gather(1, nodes[:, -width:, None].expand(-1, -1, ancestry.shape[2]))
            sees &= by_node.gather(2, nodes[:, None].expand(-1, width, -1))

        def additive(visible: Tensor) -> Tensor:
            mask = torch.full(visible.shape, torch.finfo(self._dtype).min, dtype=self._dtype, device=self._device)
            return mask.masked_fill_(visible.to(self._device), 0)[:, None]

        if self.architecture.window is None:
            return additive(sees)
        sliding = additive(sees & (positions[:, None] > positions[:, -width:, None] - self.architecture.window))
        sliding = sliding[..., self._dropped :]
        if self.architecture.has_full_layers:
            return {"full_attention": additive(sees), "sliding_attention": sliding}
        return sliding

    def _run(self, arguments: dict[str, Any], sizes: Sequence[int], num_rows: Sequence[int]) -> Tensor:
        wanted = None
        if sum(num_rows) < len(sizes) * max(sizes):
            ends, columns = torch.tensor(sizes)[:, None], torch.arange(max(sizes))
            wanted = (columns < ends) & (columns >= ends - torch.tensor(num_rows)[:, None])
            if "logits_to_keep" in self.architecture.keywords:
                arguments["logits_to_keep"] = wanted
                if not self.architecture.is_recent:
                    columns = arguments["logits_to_keep"] = wanted.any(0).nonzero().flatten()
                    wanted = wanted[:, columns]
        arguments = {name: own.to(self._device) if isinstance(own, Tensor) else own for name, own in arguments.items()}
        arguments[self.architecture.cache_keyword] = self._cache
        with self._few_rows:
            output = self._model(**arguments, use_cache=True, return_dict=True)
        if self.architecture.own_cache:
            self._cache = output[self.architecture.cache_keyword]
        logits: Tensor = output.logits.to(self._device)
        if logits.dim() == 3:
            logits = logits.flatten(0, 1) if wanted is None else logits[wanted.to(self._device)]
        return logits.float()

    def _tidy(self, incoming: int) -> None:
        """Cut the holes that end every row, which is free, and close the others once that saves enough."""
        real, window = self._nodes != HOLE, self.architecture.window
        start, end, columns = _first((~real).any(0)), real.shape[1] - _first(real.any(0).flip(0)), None
        longest = int(real.sum(1).max())
        overflows = self.architecture.fixed_width and end + incoming > self.architecture.context
        scattered = window and end - self._first_in_window() > 2 * window + max(self._num_drafts)
        if scattered or (end > longest and (overflows or end - longest > _MAX_WASTE * (end - start))):
            # Under a window the holes go to the left, so that the last columns hold what every request sees.
            start, end = 0 if window and len(real) > 1 else start, longest
            order = start + real[:, start:].argsort(dim=1, descending=not window, stable=True)
            order = order[:, real.shape[1] - end :] if window else order[:, : end - start]
            columns = torch.cat([torch.arange(start).expand(len(real), -1), order], dim=1)
            self._ids, self._nodes = self._ids.gather(1, columns), self._nodes.gather(1, columns)
        self._ids, self._nodes = self._ids[:, :end], self._nodes[:, :end]
        first = self._first_in_window()
        for layer in self._cache.layers:
            if getattr(layer, "is_sliding", False):
                _rearrange(layer, None if columns is None else columns[:, first:], first, end, self._dropped)
                # transformers' layer shows one column less than its window, and when it records it drops none.
                layer.cumulative_length, layer.sliding_window, layer.record_past = end, end - first + 1, True
            elif end < real.shape[1] or columns is not None:
                _rearrange(layer, None if columns is None else columns[:, start:], 0, end, 0)
        self._dropped = first

    def _first_in_window(self) -> int:
        """The first column that a sliding layer may yet attend to."""
        if self.architecture.window is None:
            return 0
        history = self._nodes == 0
        recent = history & (history.cumsum(1) > history.sum(1, keepdim=True) - self.architecture.window)
        return _first((recent | (self._nodes > 0)).any(0))


def _first(flags: Tensor) -> int:
    """The place of the first that is set, or the length."""
    return int((flags.cumsum(0) == 0).sum())


def _rearrange(layer: Any, columns: Tensor | None, first: int, end: int, dropped: int) -> None:
    """Leave a layer the columns from `first` to `end`, the last of them copied from each request's `columns`."""
    for name in ("keys", "values") if getattr(layer, "keys", None) is not None else ():
        states = getattr(layer, name)
        kept = states[:, :, first - dropped : end - dropped]
        if columns is not None:
            # What was dropped is outside its own request's window, so anything may stand for it.
            index = (columns - dropped).clamp(min=0).to(states.device)[:, None, :, None]
            moved = states.gather(2, index.expand(-1, states.shape[1], -1, states.shape[3]))
            if moved.shape[2] == end - first:
                kept = moved
            else:
                kept[:, :, end - first - moved.shape[2] :] = moved
        setattr(layer, name, kept)
