"""Runs a transformers causal LM on a ragged batch whose requests accept different numbers of drafts."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

# Compacting copies the whole cache, so it waits until this share of the columns can be saved.
_MAX_WASTE = 0.125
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


class CachedModel:
    """A model and its KV cache. Padding and rejected drafts stay in the cache as holes that attention masks out."""

    def __init__(self, model: Any, batch_size: int) -> None:
        self._model = model
        self._cache = new_cache(model)
        self._cache_keyword = str(_cache_keyword(model))
        self._takes_positions = can_be_padded(model)
        self._picks_rows = "logits_to_keep" in _parameters(model)
        self._picks_by_mask = _picks_rows_by_mask()
        self._limit = context_length(model)
        # Which cache entries are real, [B, columns]. It stays on the host, so that reading it never waits.
        self._real = torch.zeros(batch_size, 0, dtype=torch.bool)

    def forward(self, inputs: Sequence[Sequence[int]], num_rows: Sequence[int]) -> Tensor:
        """Feed each request its tokens; return the fp32 logits after the last `num_rows[b]` of them, as [R, V]."""
        width = max(map(len, inputs))
        self._tidy(width)
        sizes, columns = torch.tensor([[len(tokens)] for tokens in inputs]), torch.arange(width)
        # Padding on the right gives every row something to attend to, even in the first pass.
        fed = columns < sizes
        wanted = fed & (columns >= sizes - torch.tensor(num_rows)[:, None])
        positions = (self._real.sum(1, keepdim=True) + columns).minimum(self._real.sum(1, keepdim=True) + sizes - 1)
        self._real = torch.cat([self._real, fed], dim=1)

        tensors = {"input_ids": torch.tensor([[*tokens, *[0] * (width - len(tokens))] for tokens in inputs])}
        if not self._real.all():
            tensors["attention_mask"] = self._real.long()
        if self._takes_positions:
            tensors["position_ids"] = positions
        all_wanted = sum(num_rows) == wanted.numel()
        if self._picks_rows and not all_wanted:
            tensors["logits_to_keep"] = wanted
            if not self._picks_by_mask:
                columns = tensors["logits_to_keep"] = wanted.any(0).nonzero().flatten()
                wanted = wanted[:, columns]
        device = self._model.device
        arguments = {name: tensor.to(device) for name, tensor in tensors.items()} | {self._cache_keyword: self._cache}
        logits: Tensor = self._model(**arguments, use_cache=True, return_dict=True).logits.to(device)
        if logits.dim() == 3:
            logits = logits.flatten(0, 1) if all_wanted else logits[wanted.to(device)]
        return logits.float()

    def keep_first(self, lengths: Sequence[int]) -> None:
        """Forget all but each request's first `lengths[b]` tokens."""
        self._real &= self._real.cumsum(1) <= torch.tensor(lengths)[:, None]

    def select(self, rows: Sequence[int]) -> None:
        """Go on with these requests, which may repeat, as beams do."""
        index = torch.tensor(rows)
        self._real = self._real[index]
        self._cache.reorder_cache(index)

    def _tidy(self, incoming: int) -> None:
        """Cut the holes that end every row, which is free, and compact the rest once they pile up."""
        if self._real.all():
            return
        end = int(self._real.any(0).nonzero()[-1]) + 1
        self._cache.crop(end - self._real.shape[1])
        self._real = self._real[:, :end]
        longest = int(self._real.sum(1).max())
        # Some models slice a causal mask of the context's size by the cache's width.
        overflows = self._limit is not None and end + incoming > self._limit
        if end > longest and (overflows or end - longest > _MAX_WASTE * end):
            self._compact(longest)

    def _compact(self, width: int) -> None:
        columns = self._real.argsort(dim=1, descending=True, stable=True)[:, :width]
        self._real = self._real.gather(1, columns)
        for layer in self._cache.layers:
            if getattr(layer, "keys", None) is not None:
                layer.keys, layer.values = _take_columns(layer.keys, columns), _take_columns(layer.values, columns)


def _picks_rows_by_mask() -> bool:
    """Older releases, the only ones for Python 3.10, take just the columns that any request wants."""
    import transformers

    return tuple(map(int, transformers.__version__.split(".")[:2])) >= (5, 27)


def _take_columns(states: Tensor, columns: Tensor) -> Tensor:
    index = columns.to(states.device)[:, None, :, None]
    return states.gather(2, index.expand(-1, states.shape[1], -1, states.shape[3]))


def _parameters(model: Any) -> set[str]:
    # `torch.compile(model)` hides the signature behind a wrapper.
    return set(inspect.signature(getattr(model, "_orig_mod", model).forward).parameters)


def _cache_keyword(model: Any) -> str | None:
    return next((name for name in CACHE_KEYWORDS if name in _parameters(model)), None)
