from typing import Any, NamedTuple

from torch import Tensor

import torch_specops.reference as reference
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


spec_info_filter = op(
    reference.spec_info_filter,
    _outputs,
    returns=Filtered,
    differentiates=["fields"],
    have_ids=ints("N"),
    keep_ids=ints("B"),
)
