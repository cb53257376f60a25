from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from torch_specops.ops._call import Output
from torch_specops.ops._checks import (
    Args,
    Sizes,
    require_device,
    require_size,
)
from torch_specops.ops._declare import op
from torch_specops.ops._specs import ints


class Filtered(NamedTuple):
    fields: list[Tensor]
    ids: Tensor


def _outputs(args: Args, size: Sizes) -> dict[str, Any]:
    fields, keep_ids = args["fields"], args["keep_ids"]
    if not fields and args["have_ids"] is None:
        raise ValueError("fields is empty and have_ids is None, so the ids are unknown")
    source = "fields[0]" if args["have_ids"] is None else "have_ids"
    for index, field in enumerate(fields):
        require_device(f"fields[{index}]", field, "keep_ids", keep_ids.device)
        if field.dim() == 0:
            raise ValueError(f"fields[{index}] must have one leading entry for each request, got a scalar")
        require_size(f"fields[{index}]", field, size.setdefault("N", field.shape[0]), f"as {source} has")
    kept_fields = [Output((size["B"], *field.shape[1:]), field.dtype) for field in fields]
    return {"kept_fields": kept_fields, "ids": Output((size["B"],), keep_ids.dtype)}


@op(_outputs, differentiates=["fields"], have_ids=ints("N"), keep_ids=ints("B"))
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
