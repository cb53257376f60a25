"""Per-request state that follows the batch by request id."""

from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from torch_specops.ops.state import spec_info_filter


class SpecInfo:
    """Named, optional per-request tensors and the ids of their requests. It is a pytree, so it passes through
    `torch.compile` and `torch.export`.

    >>> state = SpecInfo(torch.tensor([7, 8]), bonus=torch.tensor([10, 20]), hidden=None)
    >>> state = state.filter(torch.tensor([8]))
    >>> state = state.merge(SpecInfo(torch.tensor([9]), bonus=torch.tensor([30]), hidden=None))
    >>> state.ids.tolist(), state["bonus"].tolist(), state["hidden"]
    ([8, 9], [20, 30], None)
    """

    def __init__(self, ids: Tensor, **fields: Tensor | None) -> None:
        if not isinstance(ids, Tensor) or ids.dim() != 1 or ids.dtype not in (torch.int32, torch.int64):
            raise TypeError("SpecInfo: ids must be an int32 or int64 tensor of shape [B]")
        for name, field in fields.items():
            if field is None:
                continue
            if not isinstance(field, Tensor):
                raise TypeError(f"SpecInfo: {name} must be a tensor or None, got {type(field).__name__}")
            if field.dim() == 0 or field.shape[0] != ids.shape[0]:
                raise ValueError(f"SpecInfo: {name} has shape {list(field.shape)} but there are {len(ids)} ids")
        self.ids = ids
        self.fields = fields

    def __getitem__(self, name: str) -> Tensor | None:
        return self.fields[name]

    def __len__(self) -> int:
        return self.ids.shape[0]

    def __repr__(self) -> str:
        return f"SpecInfo(ids={self.ids!r}{''.join(f', {name}={field!r}' for name, field in self.fields.items())})"

    def replace(self, **fields: Tensor | None) -> "SpecInfo":
        """The same requests with some fields set anew."""
        return SpecInfo(self.ids, **{**self.fields, **fields})

    def filter(self, keep_ids: Tensor) -> "SpecInfo":
        """The state of `keep_ids`, in that order; see `spec_info_filter` for ids that are absent."""
        present = self._present()
        kept, ids = spec_info_filter(list(present.values()), self.ids, keep_ids)
        return SpecInfo(ids, **{**self.fields, **dict(zip(present, kept, strict=True))})

    def merge(self, other: "SpecInfo") -> "SpecInfo":
        """This batch followed by `other`. Both must hold the same fields, alike in dtype, device and trailing shape."""
        ours, theirs = self._present(), other._present()
        one_sided = sorted(set(ours) ^ set(theirs))
        if one_sided:
            raise ValueError(f"SpecInfo.merge: only one side has {', '.join(one_sided)}")
        for name, field in ours.items():
            if _kind(field) != _kind(theirs[name]):
                raise ValueError(
                    f"SpecInfo.merge: {name} is {_kind(field)} here but {_kind(theirs[name])} in the other"
                )
        merged = {name: torch.cat([field, theirs[name]]) for name, field in ours.items()}
        return SpecInfo(torch.cat([self.ids, other.ids]), **{**other.fields, **self.fields, **merged})

    def _present(self) -> dict[str, Tensor]:
        return {name: field for name, field in self.fields.items() if field is not None}


def _kind(field: Tensor) -> tuple[torch.dtype, list[int], torch.device]:
    return field.dtype, list(field.shape[1:]), field.device


def _flatten(state: SpecInfo) -> tuple[list[Any], list[list[str]]]:
    present = state._present()
    return [state.ids, *present.values()], [list(state.fields), list(present)]


def _flatten_with_keys(state: SpecInfo) -> tuple[list[tuple[Any, Any]], list[list[str]]]:
    leaves, context = _flatten(state)
    keys = [pytree.GetAttrKey("ids"), *map(pytree.MappingKey, state._present())]
    return list(zip(keys, leaves, strict=True)), context


def _unflatten(leaves: Any, context: list[list[str]]) -> SpecInfo:
    # Skips the constructor's checks, because pytree functions put other things than tensors in the leaves.
    state = SpecInfo.__new__(SpecInfo)
    state.ids, *values = leaves
    names, present = context
    state.fields = {**dict.fromkeys(names), **dict(zip(present, values, strict=True))}
    return state


pytree.register_pytree_node(
    SpecInfo,
    _flatten,
    _unflatten,
    serialized_type_name="torch_specops.SpecInfo",
    flatten_with_keys_fn=_flatten_with_keys,
)
# An exported program stores its example inputs, and loads them with weights_only.
torch.serialization.add_safe_globals([SpecInfo])
