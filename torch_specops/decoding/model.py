"""Runs a transformers causal LM on a ragged batch whose requests accept different numbers of drafts."""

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
_HOLE = -1

Lists = Sequence[Sequence[int]]


class CachedModel:
    """A model and its KV cache. Padding and rejected drafts stay in the cache as holes that attention masks out."""

    def __init__(self, model: Any, batch_size: int) -> None:
        self._model, self._device, self._dtype = model, model.device, model.dtype
        self.architecture = Architecture(model)
        self._picks_by_mask, self._few_rows = _picks_rows_by_mask(), FewRows(model)
        self._clear(batch_size)
        if self.architecture.rotary.drifts:
            # The model keeps the frequencies of its longest text so far, until it sees a short one.
            model(torch.zeros(1, 1, dtype=torch.int64, device=self._device), use_cache=False)

    def _clear(self, batch_size: int) -> None:
        self._cache = self.architecture.new_cache()
        # Each cache entry's token and node, [B, columns]. A node is a hole, 0 for the history, or i + 1 for draft i,
        # which is its row in `tree_layout`. They stay on the host, so that reading them never waits.
        self._ids = torch.zeros(batch_size, 0, dtype=torch.int64)
        self._nodes = torch.zeros_like(self._ids)
        self._num_drafts = [0] * batch_size

    def room(self, lengths: Sequence[int]) -> int:
        """The most drafts that may follow histories of these lengths."""
        # The longest request is padded to the longest drafts, and must still fit the context.
        return min(self.architecture.context - max(lengths), self.architecture.rotary.room(max(lengths)))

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
        if self.architecture.window and _PIECE < max(map(len, tokens)) <= rotary.switch:
            return self._feed_in_pieces(tokens, num_rows, drafts, parents)
        return self._feed(tokens, num_rows, drafts, parents)

    def keep(self, paths: Lists) -> None:
        """The drafts on these rows of each request's tree join its history, and the others are forgotten."""
        if not any(self._num_drafts):
            return
        fates = [[_HOLE, 0, *[_HOLE] * max(self._num_drafts)] for _ in paths]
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

    def _longest(self) -> int:
        return int((self._nodes == 0).sum(1).max())

    def _feed_in_pieces(self, tokens: Lists, num_rows: Sequence[int], drafts: Lists, parents: Lists | None) -> Tensor:
        logits = torch.empty(sum(num_rows), self.architecture.vocab_size, dtype=torch.float32, device=self._device)
        # The places of the rows that each request is still owed.
        places = torch.arange(len(logits), device=self._device).split(list(num_rows))
        while max(map(len, tokens)) > _PIECE:
            pieces = [own[:-1][:_PIECE] for own in tokens]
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
        has_holes = bool((self._nodes == _HOLE).any())
        arguments: dict[str, Any] = {"input_ids": padded(inputs, width, 0).long()}
        self._ids = torch.cat([self._ids, arguments["input_ids"]], dim=1)
        self._nodes = torch.cat([self._nodes, padded(labels, width, _HOLE)], dim=1)

        depths, ancestry = self._nodes.clamp(min=0), None
        if parents is not None and any(parent != draft - 1 for own in parents for draft, parent in enumerate(own)):
            links = padded(parents, max(self._num_drafts))
            node_depths, ancestry = tree_layout(torch.zeros_like(links), links)
            depths = node_depths.gather(1, depths)
        positions = ((self._nodes == 0).cumsum(1) - 1).clamp(min=0) + depths
        if "position_ids" in self.architecture.keywords:
            arguments["position_ids"] = positions[:, -width:]
        # The model's own masks go by columns, which is right for chains unless a window has holes in it.
        if ancestry is not None or (has_holes and self.architecture.window and self.architecture.takes_masks):
            arguments["attention_mask"] = self._masks(positions, ancestry, width)
        elif has_holes:
            arguments["attention_mask"] = (self._nodes != _HOLE).long()
        return self._run(arguments, list(map(len, inputs)), num_rows)

    def _masks(self, positions: Tensor, ancestry: Tensor | None, width: int) -> Tensor | dict[str, Tensor]:
        """[B, 1, width, columns] to add to the attention scores; one for each type of layer, if there are two."""
        nodes, columns = self._nodes.clamp(min=0), torch.arange(self._nodes.shape[1])
        sees = (self._nodes != _HOLE)[:, None] & (columns <= columns[-width:, None])
        if ancestry is not None:
            by_node = ancestry.gather(1, nodes[:, -width:, None].expand(-1, -1, ancestry.shape[2]))
            sees &= by_node.gather(2, nodes[:, None].expand(-1, width, -1))

        def additive(visible: Tensor) -> Tensor:
            mask = torch.full(visible.shape, torch.finfo(self._dtype).min, dtype=self._dtype, device=self._device)
            return mask.masked_fill_(visible.to(self._device), 0)[:, None]

        if self.architecture.window is None:
            return additive(sees)
        sliding = additive(sees & (positions[:, None] > positions[:, -width:, None] - self.architecture.window))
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
                if not self._picks_by_mask:
                    columns = arguments["logits_to_keep"] = wanted.any(0).nonzero().flatten()
                    wanted = wanted[:, columns]
        arguments = {name: own.to(self._device) if isinstance(own, Tensor) else own for name, own in arguments.items()}
        arguments[self.architecture.cache_keyword] = self._cache
        with self._few_rows:
            logits: Tensor = self._model(**arguments, use_cache=True, return_dict=True).logits.to(self._device)
        if logits.dim() == 3:
            logits = logits.flatten(0, 1) if wanted is None else logits[wanted.to(self._device)]
        return logits.float()

    def _tidy(self, incoming: int) -> None:
        """Cut the holes that end every row, which is free, and close the others once that saves enough."""
        real = self._nodes != _HOLE
        if real.all():
            return
        start, end = int((~real).any(0).nonzero()[0]), int(real.any(0).nonzero()[-1]) + 1
        longest = int(real.sum(1).max())
        # Some models slice a causal mask of the context's size by the cache's width.
        overflows = end + incoming > self.architecture.context
        if end > longest and (overflows or end - longest > _MAX_WASTE * (end - start)):
            end = longest
            self._move(start + real[:, start:].argsort(dim=1, descending=True, stable=True)[:, : end - start], start)
        if end < real.shape[1]:
            self._cache.crop(end - real.shape[1])
            self._ids, self._nodes = self._ids[:, :end], self._nodes[:, :end]

    def _move(self, columns: Tensor, start: int) -> None:
        """Copy each request's entries at `columns` to those from `start` on."""
        count = columns.shape[1]
        for labels in (self._ids, self._nodes):
            labels[:, start : start + count] = labels.gather(1, columns)
        indices: dict[tuple[torch.device, torch.Size], Tensor] = {}
        for layer in self._cache.layers:
            for states in (layer.keys, layer.values) if getattr(layer, "keys", None) is not None else ():
                if (kind := (states.device, states.shape)) not in indices:
                    index = columns.to(states.device)[:, None, :, None]
                    indices[kind] = index.expand(-1, states.shape[1], -1, states.shape[3])
                states.narrow(2, start, count).copy_(states.gather(2, indices[kind]))


def _picks_rows_by_mask() -> bool:
    """Older releases, the only ones for Python 3.10, take just the columns that any request wants."""
    import transformers

    return tuple(map(int, transformers.__version__.split(".")[:2])) >= (5, 27)
