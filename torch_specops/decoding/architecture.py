"""What decoding must know of a transformers model: whether it is supported, and what its attention depends on."""

import inspect
import warnings
from collections.abc import Sequence
from typing import Any

from torch_specops.decoding.rotary import Rotary
from torch_specops.limits import MAX_INT32

CACHE_KEYWORDS = ("cache", "past_key_values", "cache_params", "state")
# transformers lists these as causal LMs, but they cannot extend a plain cache by several tokens.
_NOT_ORDINARY = ("cpmant", "dory", "moshi", "prophetnet", "reformer", "xlm", "xlnet")
_PLAIN_LAYERS = {"DynamicLayer", "DynamicSlidingWindowLayer", "DummyLayer"}
_STATEFUL_LAYERS = {
    *(f"LinearAttention{kind}Layer" for kind in ("", "AndFullAttention", "AndSlidingWindowAttention")),
    *(f"Dynamic{kind}CompressedLayer" for kind in ("", "SlidingWindow")),
}
# These keep only the state after a pass's last token.
_NO_ROLLBACK = ("recurrent_gemma", "zamba", "zaya")
# These follow a 4-D mask and `position_ids`, though they do not declare transformers' attention interface.
_OLDER_WITH_MASKS = ("biogpt", "falcon", "gpt_neox_japanese", "stablelm", "xglm")
# A prompt is padded to at most twice its length and this many tokens more.
_FREE_PADDING = 2048


class Architecture:
    """Raises for a model that cannot be continued from a cache."""

    def __init__(self, model: Any) -> None:
        import transformers

        refuse_adapters(model)
        # `torch.compile` and PEFT hide the signature behind a wrapper.
        model = next((inner for inner in model.modules() if isinstance(inner, transformers.PreTrainedModel)), model)
        self.name = type(model).__name__
        self._config = config = model.config.get_text_config(decoder=True)
        self.keywords = set(inspect.signature(model.forward).parameters)
        self.cache_keyword = next((name for name in CACHE_KEYWORDS if name in self.keywords), "")
        self.is_recent = tuple(map(int, transformers.__version__.split(".")[:2])) >= (5, 27)
        """Older releases, the only ones for Python 3.10, record no states, and take no mask as `logits_to_keep`."""
        if why := self._why_unsupported(model):
            raise ValueError(f"only causal LMs with a cache are supported; {self.name} {why}")
        layers = transformers.DynamicCache(config=config).layers if model._supports_default_dynamic_cache() else []
        kinds = {type(layer).__name__ for layer in layers} - _PLAIN_LAYERS
        self.own_cache = not model._supports_default_dynamic_cache() or bool(kinds - _STATEFUL_LAYERS)
        """Whether the cache is of a class whose rows we cannot tell apart. The model then makes it."""
        self.stateful = self.own_cache or bool(kinds) or config.model_type in _NO_ROLLBACK
        """Whether it has a recurrent or compressed state, in which a token cannot be masked out afterwards."""
        records = self.is_recent and not self.own_cache and config.model_type not in _NO_ROLLBACK
        self.takes_drafts = records or not self.stateful
        self.no_rollback = f"transformers {transformers.__version__} cannot roll back the state of {self.name}"
        self.vocab_size: int = config.vocab_size
        self.rotary = Rotary.of(config)
        limits = (getattr(config, name, None) for name in ("max_position_embeddings", "max_seq_len"))
        stated: int = next((limit for limit in limits if limit and limit > 0), MAX_INT32)
        self.context = max(stated, self.rotary.context)
        """The most tokens that a prompt and its output may have together."""

        windows = [getattr(layer, "sliding_window", None) for layer in layers if hasattr(layer, "keys")]
        sizes = {size for size in windows if size is not None and size < self.context}
        self.window: int | None = None if self.stateful else max(filter(None, windows)) if sizes else None
        """How many tokens a sliding layer sees, its own among them."""
        self.has_attention, self.has_full_layers = bool(windows), None in windows
        # GPT-Neo's window, Llama 4's chunks and scale, and GIT's room for an image go by the cache's columns.
        counts_columns = (
            "position_ids" not in self.keywords
            or "local" in getattr(config, "attention_layers", ())
            or getattr(config, "attention_chunk_size", None) is not None
            or getattr(config, "attn_temperature_tuning", False)
            or config.model_type == "git"
        )
        by_position = (model.is_backend_compatible() or config.model_type in _OLDER_WITH_MASKS) and not counts_columns
        self.takes_masks: bool = (
            by_position
            and config._attn_implementation in ("sdpa", "eager")
            and not (self.stateful or getattr(config, "alibi", False) or len(set(windows) - {None}) > 1)
        )
        """Whether attention follows a 4-D mask and `position_ids` alone, as a tree needs."""
        self.takes_padding = self.takes_masks or not (counts_columns or sizes)
        if self.stateful:
            # Its padding is all on the left, where it shifts nothing but the columns' numbers.
            self.takes_padding = not self.own_cache and not (counts_columns and windows)
        self.fixed_width = not (by_position or self.stateful)
        """Whether it may slice a causal mask of the context's size by the cache's width, as older code does."""

    def check(self, settings: Sequence[Any]) -> None:
        """Say what these `Settings` ask for that the model's cache cannot do."""
        if self.own_cache and any(own.num_beams > 1 for own in settings):
            raise ValueError(f"{self.name} has a cache of its own class, which beam search cannot reorder")
        if not self.takes_drafts and any(own.drafts.k if own.drafts else own.num_beams == 1 for own in settings):
            warnings.warn(f"{self.no_rollback}, so it decodes without drafts", stacklevel=4)

    def new_cache(self) -> Any:
        from transformers import DynamicCache

        return None if self.own_cache else DynamicCache(config=self._config)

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
        if not self.is_recent and model.training and model.is_gradient_checkpointing:
            return "fills none while it trains with gradient checkpointing: call model.eval() first"
        return None if self.cache_keyword else "takes no cache"


def refuse_adapters(model: Any) -> None:
    """Raise for PEFT's methods that do more than change each layer's function of a token."""
    for config in getattr(model, "peft_config", {}).values():
        kind = "activated LoRA" if getattr(config, "alora_invocation_tokens", None) else config.peft_type.value
        if config.is_prompt_learning or kind in ("activated LoRA", "SHADOW", "XLORA"):
            raise ValueError(f"PEFT's {kind} adds tokens, passes or a state of its own, and is not supported")
