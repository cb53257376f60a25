"""What decoding must know of a transformers model: whether it is supported, and what its attention depends on."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

from torch_specops.decoding.rotary import Rotary
from torch_specops.limits import MAX_INT32

CACHE_KEYWORDS = ("cache", "past_key_values")
# transformers lists these as causal LMs, but they cannot extend a plain cache by several tokens.
_NOT_ORDINARY = ("cpmant", "dory", "moshi", "prophetnet", "xlm")
# These follow a 4-D mask and `position_ids`, though they do not declare transformers' attention interface.
_OLDER_WITH_MASKS = ("biogpt", "falcon", "gpt_neox_japanese", "stablelm", "xglm")
# A prompt is padded to at most twice its length and this many tokens more.
_FREE_PADDING = 2048


class Architecture:
    """Raises for a model whose rejected drafts cannot be taken back by dropping their cache entries."""

    def __init__(self, model: Any) -> None:
        self._config = config = model.config.get_text_config(decoder=True)
        # `torch.compile(model)` hides the signature behind a wrapper.
        self.keywords = set(inspect.signature(getattr(model, "_orig_mod", model).forward).parameters)
        self.cache_keyword = next((name for name in CACHE_KEYWORDS if name in self.keywords), "")
        if why := self._why_unsupported(model):
            raise ValueError(f"only causal LMs with a plain KV cache are supported; {type(model).__name__} {why}")
        self.vocab_size: int = config.vocab_size
        self.rotary = Rotary.of(config)
        limits = (getattr(config, name, None) for name in ("max_position_embeddings", "max_seq_len"))
        stated: int = next((limit for limit in limits if limit and limit > 0), MAX_INT32)
        self.context = max(stated, self.rotary.context)
        """The most tokens that a prompt and its output may have together."""

        windows = [getattr(layer, "sliding_window", None) for layer in self._layers if hasattr(layer, "keys")]
        sizes = {size for size in windows if size is not None and size < self.context}
        self.window: int | None = min(sizes, default=None)
        """How many tokens a sliding layer sees, its own among them."""
        self.has_full_layers = None in windows
        # GPT-Neo's window, Llama 4's chunks and scale, and GIT's room for an image go by the cache's columns.
        counts_columns = (
            "position_ids" not in self.keywords
            or "local" in getattr(config, "attention_layers", ())
            or getattr(config, "attention_chunk_size", None) is not None
            or getattr(config, "attn_temperature_tuning", False)
            or config.model_type == "git"
        )
        self.takes_masks: bool = (
            (model.is_backend_compatible() or config.model_type in _OLDER_WITH_MASKS)
            and config._attn_implementation in ("sdpa", "eager")
            and not (counts_columns or getattr(config, "alibi", False) or len(sizes) > 1)
        )
        """Whether attention follows a 4-D mask and `position_ids` alone, as a tree needs."""
        self.takes_padding = self.takes_masks or not (counts_columns or sizes)

    def new_cache(self) -> Any:
        """An empty cache. A sliding layer keeps everything, since a rejected draft must not push an entry out."""
        from transformers.cache_utils import DynamicCache, DynamicLayer

        cache = DynamicCache(config=self._config)
        cache.layers = [DynamicLayer() if getattr(layer, "is_sliding", False) else layer for layer in cache.layers]
        return cache

    def batches(self, prompt_lengths: Sequence[int], max_tokens: Sequence[int]) -> list[list[int]]:
        """The requests' numbers, in groups that can share their passes without changing one another's text."""
        groups: list[list[int]] = []
        growing: dict[int | None, list[int]] = {}
        for index in sorted(range(len(prompt_lengths)), key=prompt_lengths.__getitem__, reverse=True):
            length = prompt_lengths[index]
            stage = self.rotary.stage(length, length + max_tokens[index] - 1) if self.takes_padding else None
            group = growing.get(stage)
            if stage is None or group is None or prompt_lengths[group[0]] > 2 * length + _FREE_PADDING:
                groups.append(group := [])
                growing[stage] = group
            group.append(index)
        return sorted(map(sorted, groups))

    @functools.cached_property
    def _layers(self) -> list[Any]:
        from transformers.cache_utils import DynamicCache

        return list(DynamicCache(config=self._config).layers)

    def _why_unsupported(self, model: Any) -> str | None:
        config = self._config
        if model.config.is_encoder_decoder:
            return "is an encoder-decoder"
        # BERT and its kin have a causal-LM class, which looks both ways unless the config says otherwise.
        bidirectional = hasattr(config, "add_cross_attention") and not getattr(config, "is_decoder", True)
        bidirectional |= getattr(config, "use_bidirectional_attention", None) in (True, "all")
        bidirectional |= not getattr(config, "is_causal", True)
        if bidirectional or config.model_type in _NOT_ORDINARY or not model.can_generate():
            return "is not an ordinary causal LM"
        if not model._supports_default_dynamic_cache() or not self.cache_keyword:
            return "keeps a recurrent state or no such cache"
        kinds = {type(layer).__name__ for layer in self._layers}
        if others := kinds - {"DynamicLayer", "DynamicSlidingWindowLayer", "DummyLayer"}:
            return f"keeps a recurrent or compressed state ({min(others)})"
        return None
