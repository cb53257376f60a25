"""Runs a model with a recurrent or compressed state, from which a rejected draft must be rolled back."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from torch_specops.decoding.architecture import Architecture
from torch_specops.decoding.model import HOLE, CachedModel, Lists, Prefilled

# A whole state is recorded for each token of a pass, so a chain is no longer than this, and nor is a piece.
_MAX_RECORDED = 16
# A cache layer's dicts of tensors with a row for each request.
_STATES = ("conv_states", "recurrent_states", "compressed_states", "compression_tails")
# RecurrentGemma keeps these in its modules, where another call would overwrite them.
_IN_MODULES = ("conv1d_state", "recurrent_states")


def cached_model(
    model: Any, architecture: Architecture, batch_size: int, prefilled: Prefilled | None = None
) -> CachedModel:
    return (StatefulModel if architecture.stateful else CachedModel)(model, architecture, batch_size, prefilled)


class StatefulModel(CachedModel):
    """Padding and rejected drafts are cropped before a history grows, so the only holes are on the left."""

    def __init__(
        self, model: Any, architecture: Architecture, batch_size: int, prefilled: Prefilled | None = None
    ) -> None:
        super().__init__(model, architecture, batch_size, prefilled)
        self._in_modules = [(own, name) for own in model.modules() for name in _IN_MODULES if name in vars(own)]
        # The last columns, which can be cropped.
        self._recorded = 0

    def room(self, lengths: Sequence[int]) -> list[int]:
        return [min(own, _MAX_RECORDED) for own in super().room(lengths)]

    def select(self, rows: Sequence[int]) -> None:
        if not self._nodes.shape[1]:
            return self._clear(len(rows))
        real = self._nodes[list(rows)] != HOLE
        counts = (~real[:, real.shape[1] - self._recorded :]).sum(1).tolist()
        caches = {count: self._cropped(count) if self._recorded else self._cache for count in set(counts)}
        if len(caches) == 1 and list(rows) == list(range(len(self._nodes))):
            self._cache, width = caches[counts[0]], real.shape[1] - counts[0]
        else:
            width = max(int(real.sum(1).max()), 1)
            self._cache = _stacked([caches[count] for count in counts], rows, width)
        return self._align(real.sum(1), width)

    def _align(self, lengths: Tensor, width: int) -> None:
        self._nodes = torch.where(torch.arange(width) < width - lengths[:, None], HOLE, 0)
        self._ids, self._num_drafts, self._recorded = torch.zeros_like(self._nodes), [0] * len(lengths), 0

    def _prefill(self, prompts: Lists, num_rows: Sequence[int]) -> Tensor:
        """Each prompt has a pass of its own: padding would reach the state through any bias, even under a mask."""
        caches, logits, width = [], [], max(map(len, prompts))
        for prompt, count in zip(prompts, num_rows, strict=True):
            self._clear(1)
            logits.append(self._feed([prompt], [count], [()], None))
            caches.append(self._cache)
        if len(caches) > 1:
            self._cache = _stacked(caches, [0] * len(caches), width)
        self._align(torch.tensor([*map(len, prompts)]), width)
        return torch.cat(logits)

    def _piece(self, tokens: Lists) -> int:
        return _MAX_RECORDED

    def _tidy(self, incoming: int) -> None:
        if not (self._nodes.shape[1] and self.architecture.takes_drafts):
            return
        # A draft model adds to its chains pass by pass, and they are cropped together.
        if not (self._nodes > 0).any():
            num_drafts = self._num_drafts
            self.select(range(len(self._nodes)))
            self._num_drafts = num_drafts
            # Mamba's scan ignores the cached state for the tokens that it does not record.
            self._cache.activate_past_recording(recurrent_states_to_keep=incoming)
        self._recorded += incoming

    def _run(self, arguments: dict[str, Any], sizes: Sequence[int], num_rows: Sequence[int]) -> Tensor:
        # Mamba takes a mask to be the pass's own. Indexers allow only left padding, and that on the right is cropped.
        if (mask := arguments.pop("attention_mask", None)) is not None and self.architecture.has_attention:
            arguments["attention_mask"] = mask.cummax(1).values
        for place, (module, name) in enumerate(self._in_modules):
            setattr(module, name, getattr(self._cache, "recurrent_states", {}).get(place))
        # Mamba overwrites its state during a pass of several tokens, and only then records it as the one before.
        layers = self._cache.layers if self._recorded == max(sizes) > 1 else ()
        before = [(layer, copy.deepcopy(layer.recurrent_states)) for layer in layers if hasattr(layer, "conv_states")]
        logits = super()._run(arguments, sizes, num_rows)
        for layer, states in before:
            for key in (key for key, state in states.items() if state is not None):
                layer.recurrent_states_history[key][0] = states[key]
        if self._in_modules:
            self._cache.recurrent_states = dict(enumerate(getattr(*where) for where in self._in_modules))
        return logits

    def _cropped(self, count: int) -> Any:
        """A cache without the last columns, which shares its tensors with ours."""
        cache = copy.copy(self._cache)
        cache.layers = list(map(copy.copy, cache.layers))
        for layer in cache.layers:
            vars(layer).update({name: own.copy() for name, own in vars(layer).items() if isinstance(own, dict)})
            if any(0 < len(own) < self._recorded for own in getattr(layer, "recurrent_states_history", {}).values()):
                raise ValueError(f"{self.architecture.name} does not record its states: pass drafts=DraftPolicy(k=0)")
        cache.crop(-count)
        return cache


def _stacked(caches: Sequence[Any], rows: Sequence[int], width: int) -> Any:
    """The first cache, remade from this row of each, with their last columns aligned."""
    for layers in (caches, *zip(*(cache.layers for cache in caches), strict=True)):
        target, sources = layers[0], list(zip(layers, rows, strict=True))
        for name in _STATES:
            for key, state in getattr(target, name, {}).items():
                if state is not None:
                    # Compressed states go by a token's place in its history, so they are padded on the right.
                    parts = [getattr(layer, name)[key][row] for layer, row in sources]
                    getattr(target, name)[key] = pad_sequence(parts, batch_first=True)
        for name in ("keys", "values") if getattr(target, "keys", None) is not None else ():
            parts = [getattr(layer, name)[row, :, -width:].transpose(0, 1) for layer, row in sources]
            setattr(target, name, pad_sequence(parts, batch_first=True, padding_side="left").transpose(1, 2))
        if hasattr(target, "cumulative_length"):
            target.cumulative_length = width
        if hasattr(target, "cumulative_length_linear"):
            target.cumulative_length_linear.fill_(width)
    return caches[0]
