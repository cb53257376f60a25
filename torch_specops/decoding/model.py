"""Runs a transformers causal LM on a ragged batch whose requests accept different numbers of drafts."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_specops.limits import MAX_INT32
from torch_specops.ops.tree_layout import tree_layout

# Compacting copies columns, so it waits until this share of them can be saved.
_MAX_WASTE = 0.125
# A tree's mask has an entry for each pair of tokens, so drafts that go with a longer prompt are chains.
_MAX_TOKENS_BEFORE_TREE = 512
_HOLE = -1
# transformers lists these as causal LMs, but they cannot extend their cache by several tokens.
_NOT_CAUSAL = ("cpmant", "prophetnet")
CACHE_KEYWORDS = ("cache", "past_key_values")


def context_length(model: Any) -> int | None:
    """The most tokens that a prompt and its output may have together, if the model has a limit."""
    config = model.config.get_text_config(decoder=True)
    limits = (getattr(config, name, None) for name in ("max_position_embeddings", "max_seq_len"))
    return next((limit for limit in limits if limit is not None and limit > 0), None)


def can_be_padded(model: Any) -> bool:
    """A model without `position_ids` may count cache columns as positions, and so be misled by padding."""
    return "position_ids" in _parameters(model)


def new_cache(model: Any) -> Any:
    """An empty KV cache. Raises unless a rejected draft can be taken back by masking its entry."""
    from transformers.cache_utils import DynamicCache

    def refuse(why: str) -> ValueError:
        return ValueError(f"only causal LMs with a full-attention KV cache are supported; {type(model).__name__} {why}")

    config = model.config.get_text_config(decoder=True)
    if model.config.is_encoder_decoder:
        raise refuse("is an encoder-decoder")
    # BERT and its kin have a causal-LM class, which looks both ways unless the config says otherwise.
    bidirectional = hasattr(config, "add_cross_attention") and not getattr(config, "is_decoder", True)
    if bidirectional or config.model_type in _NOT_CAUSAL or not model.can_generate():
        raise refuse("is not an ordinary causal LM")
    if not model._supports_default_dynamic_cache() or _cache_keyword(model) is None:
        raise refuse("keeps a recurrent state or no such cache")
    cache = DynamicCache(config=config)
    # GPT-Neo masks its window itself, over an ordinary cache.
    if any(cache.is_sliding) or "local" in getattr(config, "attention_layers", ()):
        raise refuse("has sliding-window attention")
    if others := {type(layer).__name__ for layer in cache.layers} - {"DynamicLayer", "DummyLayer"}:
        raise refuse(f"keeps a recurrent or compressed state ({others.pop()})")
    return cache


def takes_masks(model: Any) -> bool:
    """Whether attention follows a 4-D mask and `position_ids` alone, and not the cache's columns."""
    config = model.config.get_text_config(decoder=True)
    known = model.is_backend_compatible() and config._attn_implementation in ("sdpa", "eager")
    return known and can_be_padded(model) and not getattr(config, "alibi", False)


class CachedModel:
    """A model and its KV cache. Padding and rejected drafts stay in the cache as holes that attention masks out."""

    def __init__(self, model: Any, batch_size: int) -> None:
        self._model, self._device, self._dtype = model, model.device, model.dtype
        self._cache = new_cache(model)
        self._cache_keyword = str(_cache_keyword(model))
        self._takes_positions, self._takes_masks = can_be_padded(model), takes_masks(model)
        self._picks_rows = "logits_to_keep" in _parameters(model)
        self._picks_by_mask = _picks_rows_by_mask()
        self._limit = context_length(model) or MAX_INT32
        # What each cache entry holds, [B, columns]: a hole, 0 for the history, or i + 1 for draft i, which is its
        # row in `tree_layout`. It stays on the host, so that reading it never waits.
        self._nodes = torch.zeros(batch_size, 0, dtype=torch.int64)
        self._num_drafts = [0] * batch_size

    def room(self, lengths: Sequence[int]) -> int:
        """The most drafts that may follow histories of these lengths."""
        # The longest request is padded to the longest drafts, and must still fit the context.
        return self._limit - max(lengths)

    def takes_trees(self, num_tokens: int) -> bool:
        """Whether drafts may branch in a pass that also feeds this many tokens of a history."""
        return self._takes_masks and num_tokens <= _MAX_TOKENS_BEFORE_TREE

    def forward(
        self,
        tokens: Sequence[Sequence[int]],
        num_rows: Sequence[int],
        drafts: Sequence[Sequence[int]] | None = None,
        parents: Sequence[Sequence[int]] | None = None,
    ) -> Tensor:
        """Feed each request its tokens and then its drafts; return the last `num_rows[b]` rows' logits, as fp32 [R, V].

        Drafts are numbered on from pass to pass until `keep`, and `parents` covers them all. None is for chains.
        """
        inputs, labels = [], []
        for row, (sure, drafted) in enumerate(zip(tokens, drafts or [()] * len(tokens), strict=True)):
            first = self._num_drafts[row] + 1
            inputs.append([*sure, *drafted])
            labels.append([*[0] * len(sure), *range(first, first + len(drafted))])
            self._num_drafts[row] += len(drafted)
        width = max(map(len, inputs))
        self._tidy(width)
        # Padding on the right needs no mask in its own pass, and gives every row something to attend to.
        has_holes = bool((self._nodes == _HOLE).any())
        self._nodes = torch.cat([self._nodes, _padded(labels, width, _HOLE)], dim=1)

        tensors = {"input_ids": _padded(inputs, width, 0)}
        nodes, last = self._nodes.clamp(min=0), (self._nodes == 0).cumsum(1) - 1
        if parents is not None and any(parent != draft - 1 for own in parents for draft, parent in enumerate(own)):
            links = _padded(parents, max(self._num_drafts), -1)
            depths, ancestry = tree_layout(torch.zeros_like(links), links)
            positions = last + depths.gather(1, nodes)
            tensors["attention_mask"] = self._mask(ancestry, width)
        else:
            positions = last + nodes
            if has_holes:
                tensors["attention_mask"] = (self._nodes != _HOLE).long()
        if self._takes_positions:
            tensors["position_ids"] = positions[:, -width:]
        return self._run(tensors, list(map(len, inputs)), num_rows)

    def keep(self, paths: Sequence[Sequence[int]]) -> None:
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
        self._nodes, self._num_drafts = self._nodes[index], [self._num_drafts[row] for row in rows]
        self._cache.reorder_cache(index)

    def _mask(self, ancestry: Tensor, width: int) -> Tensor:
        """[B, 1, width, columns], to add to the attention scores."""
        nodes, columns = self._nodes.clamp(min=0), torch.arange(self._nodes.shape[1])
        by_node = ancestry.gather(1, nodes[:, -width:, None].expand(-1, -1, ancestry.shape[2]))
        sees = by_node.gather(2, nodes[:, None].expand(-1, width, -1))
        sees &= (self._nodes != _HOLE)[:, None] & (columns <= columns[-width:, None])
        return torch.zeros(sees.shape, dtype=self._dtype).masked_fill_(~sees, torch.finfo(self._dtype).min)[:, None]

    def _run(self, tensors: dict[str, Tensor], sizes: Sequence[int], num_rows: Sequence[int]) -> Tensor:
        wanted = None
        if sum(num_rows) < len(sizes) * max(sizes):
            ends, columns = torch.tensor(sizes)[:, None], torch.arange(max(sizes))
            wanted = (columns < ends) & (columns >= ends - torch.tensor(num_rows)[:, None])
            if self._picks_rows:
                tensors["logits_to_keep"] = wanted
                if not self._picks_by_mask:
                    columns = tensors["logits_to_keep"] = wanted.any(0).nonzero().flatten()
                    wanted = wanted[:, columns]
        arguments = {name: tensor.to(self._device) for name, tensor in tensors.items()}
        arguments[self._cache_keyword] = self._cache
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
        if end > longest and (end + incoming > self._limit or end - longest > _MAX_WASTE * (end - start)):
            end = longest
            self._move(start + real[:, start:].argsort(dim=1, descending=True, stable=True)[:, : end - start], start)
        if end < real.shape[1]:
            self._cache.crop(end - real.shape[1])
            self._nodes = self._nodes[:, :end]

    def _move(self, columns: Tensor, start: int) -> None:
        """Copy each request's entries at `columns` to those from `start` on."""
        count = columns.shape[1]
        self._nodes[:, start : start + count] = self._nodes.gather(1, columns)
        indices: dict[tuple[torch.device, torch.Size], Tensor] = {}
        for layer in self._cache.layers:
            for states in (layer.keys, layer.values) if getattr(layer, "keys", None) is not None else ():
                if (kind := (states.device, states.shape)) not in indices:
                    index = columns.to(states.device)[:, None, :, None]
                    indices[kind] = index.expand(-1, states.shape[1], -1, states.shape[3])
                states.narrow(2, start, count).copy_(states.gather(2, indices[kind]))


def _padded(rows: Sequence[Sequence[int]], width: int, value: int) -> Tensor:
    return torch.tensor([[*row, *[value] * (width - len(row))] for row in rows])


def _picks_rows_by_mask() -> bool:
    """Older releases, the only ones for Python 3.10, take just the columns that any request wants."""
    import transformers

    return tuple(map(int, transformers.__version__.split(".")[:2])) >= (5, 27)


def _parameters(model: Any) -> set[str]:
    # `torch.compile(model)` hides the signature behind a wrapper.
    return set(inspect.signature(getattr(model, "_orig_mod", model).forward).parameters)


def _cache_keyword(model: Any) -> str | None:
    return next((name for name in CACHE_KEYWORDS if name in _parameters(model)), None)
