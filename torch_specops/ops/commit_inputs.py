from typing import NamedTuple

from torch import Tensor

import torch_specops.reference as reference
from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes, require_tensors
from torch_specops.ops._declare import op
from torch_specops.ops._specs import ints


class Committed(NamedTuple):
    kept: Tensor
    last: Tensor
    cu_kept: Tensor


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    require_tensors(args, "caches", "computed", "blocks", "block_size")
    return {"kept": Output((size["T"],)), "last": Output((size["B"],)), "cu_kept": Output((size["B"] + 1,))}


commit_inputs_ = op(
    reference.commit_inputs_,
    _outputs,
    returns=Committed,
    writes=["caches", "computed"],
    cache_slots=ints("T"),
    cu_inputs=ints("B+1"),
    path=ints("B n"),
)
