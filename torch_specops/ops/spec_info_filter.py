from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from torch_specops.ops._arguments import Args, Sizes, ints, require_size, wrong_device
from torch_specops.ops._registry import define


class Filtered(NamedTuple):
    fields: list[Tensor]
    ids: Tensor


def _allocate(args: Args, size: Sizes) -> dict[str, Any]:
    fields, keep_ids = args["fields"], args["keep_ids"]
    if not fields and args["have_ids"] is None:
        raise ValueError("fields is empty and have_ids is None, so the ids are unknown")
    device, kept_fields = keep_ids.device, []
    for index, field in enumerate(fields):
        if field.device != device:
            raise wrong_device(f"fields[{index}]", field, device, "keep_ids")
        shape = list(field.shape)
        if not shape:
            raise ValueError(f"fields[{index}] must have one leading entry for each request, got a scalar")
        if (shape[0] == size.setdefault("N", shape[0])) is not True:
            source = "fields[0]" if args["have_ids"] is None else "have_ids"
            require_size(f"fields[{index}]", field, size["N"], f"as {source} has")
        shape[0] = size["B"]
        kept_fields.append(field.new_empty(*shape))
    return {"kept_fields": kept_fields, "ids": keep_ids.new_empty(size["B"])}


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
