from typing import NamedTuple

from torch import Tensor

import torch_specops.reference as reference
from torch_specops.limits import MAX_DRAFTS, MAX_INT32
from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes, require_range
from torch_specops.ops._declare import op
from torch_specops.ops._specs import ints


class PassInputs(NamedTuple):
    input_ids: Tensor
    positions: Tensor
    cache_slots: Tensor
    cu_inputs: Tensor
    logit_rows: Tensor
    cu_rows: Tensor
    requests: Tensor
    nodes: Tensor
    previous: Tensor


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    require_range("block_size", args["block_size"], 1, MAX_INT32)
    require_range("num_inputs", args["num_inputs"], 0, MAX_INT32)
    require_range("shift", args["shift"], 0, MAX_DRAFTS)
    require_range("first_draft", args["first_draft"], 0, MAX_DRAFTS)
    outputs = dict.fromkeys(PassInputs._fields, Output((args["num_inputs"],)))
    offsets = Output((size["B"] + 1,))
    return outputs | {"cu_inputs": offsets, "logit_rows": Output((size["B"] * (size["K"] + 1),)), "cu_rows": offsets}


prepare_inputs = op(
    reference.prepare_inputs,
    _outputs,
    returns=PassInputs,
    block_table=ints("S blocks"),
    max_inputs=ints("B"),
    ended=ints("S"),
)
