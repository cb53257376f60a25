"""Rotary schemes that stretch a model's context, and those whose frequencies follow the text's length."""

from typing import Any, NamedTuple

from torch_specops.limits import MAX_INT32

# When a text first passes the switch, transformers computes these models' whole cache again.
_REFILLED = ("phi3", "phimoe", "phi4_multimodal")


class Rotary(NamedTuple):
    """transformers picks a whole pass's frequencies by its largest position, be that a draft's or a neighbour's."""

    context: int = 0
    """The stretched context, if there is one."""
    switch: int = MAX_INT32
    """The longest pass with the first frequencies. LongRoPE has one more set for all longer ones."""
    drifts: bool = False
    """Dynamic NTK: past the switch, each length has its own."""
    refills: bool = False

    @classmethod
    def of(cls, config: Any) -> "Rotary":
        parameters = getattr(config, "rope_parameters", None) or {}
        # Some models have a scheme for each type of layer.
        schemes = [own for own in parameters.values() if isinstance(own, dict)] or [parameters]
        contexts, switches, drifts = zip(*(_read(config, scheme) for scheme in schemes), strict=True)
        refills = config.model_type in _REFILLED and hasattr(config, "original_max_position_embeddings")
        return cls(min(contexts), min(switches), any(drifts), refills and min(switches) < MAX_INT32)

    def stage(self, first_length: int, last_length: int) -> int | None:
        """Which frequencies serve all of a request's passes: 0, 1, or None if no single set does."""
        if last_length <= self.switch:
            return 0
        return 1 if first_length > self.switch and not self.drifts else None

    def room(self, length: int) -> int:
        """The most drafts that leave a pass with the frequencies of plain decoding. A refill takes none."""
        return max(self.switch - length, 0) if self.drifts or length <= self.switch + 1 else MAX_INT32


def _read(config: Any, scheme: dict[str, Any]) -> tuple[int, int, bool]:
    kind, trained = scheme.get("rope_type", "default"), getattr(config, "max_position_embeddings", 0)
    original, factor = scheme.get("original_max_position_embeddings") or trained, scheme.get("factor") or 1
    # Llama 3 and LongRoPE state their stretched context in `max_position_embeddings`.
    context = int({"yarn": original, "linear": trained, "dynamic": trained}.get(kind, 0) * factor)
    switch = original if kind == "longrope" or "long_mscale" in scheme else MAX_INT32
    return min(context, MAX_INT32), trained if kind == "dynamic" else switch, kind == "dynamic"
