"""Filters SGLang's `EagleDraftInput` with `spec_info_filter`."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from torch_specops.ops.state import spec_info_filter

_FIELDS = ("topk_p", "topk_index", "bonus_tokens", "hidden_states", "draft_probs", "dsa_topk_indices")


def filter_batch(draft_input: Any, new_indices: Tensor, new_indices_cpu: Sequence[int] | None = None) -> None:
    """Keep the requests at `new_indices`, as `EagleDraftInput.filter_batch` does, with one op for all fields.

    Args:
        draft_input: an `EagleDraftInput`, whose per-request fields are replaced. Those that are None stay None.
        new_indices: [B] positions in the current batch. One outside it gives `spec_info_filter`'s padding.
        new_indices_cpu: the same on the host, as SGLang's scheduler passes it. With it, such a position raises.
    """
    # Under overlap scheduling the other fields are still being computed, and are found through this one.
    names = ("future_indices",) if draft_input.future_indices is not None else _FIELDS
    fields = {name: field for name in names if (field := getattr(draft_input, name)) is not None}
    if not fields:
        raise ValueError("torch-specops: this EagleDraftInput holds no per-request tensor to filter")
    # Data-parallel attention pads some of the fields and not others.
    batch = min(field.shape[0] for field in fields.values())
    if new_indices_cpu and not 0 <= min(new_indices_cpu) <= max(new_indices_cpu) < batch:
        rows = {name: field.shape[0] for name, field in fields.items()}
        raise IndexError(f"torch-specops: cannot keep requests {list(new_indices_cpu)} of fields with {rows} rows")
    unpadded = [field if field.shape[0] == batch else field[:batch] for field in fields.values()]
    for name, kept in zip(fields, spec_info_filter(unpadded, None, new_indices).fields, strict=True):
        setattr(draft_input, name, kept)
