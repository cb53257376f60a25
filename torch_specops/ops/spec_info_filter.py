from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from torch_specops.ops._arguments import Args, Sizes, ints, require_device, require_size
from torch_specops.ops._registry import define


class Filtered(NamedTuple):
    fields: list[Tensor]
    ids: Tensor


def _allocate(args: Args, size: Sizes) -> dict[str, Any]:
    fields, keep_ids = args["fields"], args["keep_ids"]
    if not fields and args["have_ids"] is None:
        raise ValueError("fields is empty and have_ids is None, so the ids are unknown")
    device, source = keep_ids.device, "fields[0]" if args["have_ids"] is None else "have_ids"
    for index, field in enumerate(fields):
        name = f"fields[{index}]"
        if field is None:
            raise TypeError(f"{name} must be a tensor, got None")
        if field.dim() == 0:
            raise ValueError(f"{name} must have one leading entry for each request, got a scalar")
        require_device(name, field, device, "keep_ids")
        require_size(name, field, size.setdefault("N", field.shape[0]), f"as {source} has")
    return {
        "kept_fields": [field.new_empty((size["B"], *field.shape[1:])) for field in fields],
        "ids": keep_ids.new_empty((size["B"],)),
    }


_op = define(
    "spec_info_filter(Tensor[] fields, Tensor? have_ids, Tensor keep_ids) -> (Tensor[] fields, Tensor ids)",
    _allocate,
    have_ids=ints("N"),
    keep_ids=ints("B"),
)


def spec_info_filter(fields: Sequence[Tensor], have_ids: Tensor | None, keep_ids: Tensor) -> Filtered:
    """Gather per-request state by request id, so that filtering twice equals filtering once.

    Args:
        fields: tensors [N, ...] of any dtype and trailing shape.
        have_ids: [N] the id of each entry; the first wins if one repeats. None means 0..N-1.
        keep_ids: [B] the ids wanted, in order.

    Returns:
        fields: [B, ...] each. For an absent or negative id, signed integers are -1 and all else is zero.
        ids: [B] in `keep_ids`' dtype, -1 where absent: the next call's `have_ids`.

    Example:
        >>> kept = spec_info_filter([torch.tensor([10, 20])], torch.tensor([7, 8]), torch.tensor([8, 9]))
        >>> kept.fields[0].tolist(), kept.ids.tolist()
        ([20, -1], [8, -1])
    """
    return Filtered(*_op(list(fields), have_ids, keep_ids))
