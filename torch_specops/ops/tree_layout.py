from typing import NamedTuple

import torch
from torch import Tensor

import torch_specops.reference as reference
from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes
from torch_specops.ops._declare import op


class TreeLayout(NamedTuple):
    depths: Tensor
    mask: Tensor


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    batch, rows = size["B"], size["K"] + 1
    return {"depths": Output((batch, rows)), "mask": Output((batch, rows, rows), torch.bool)}


tree_layout = op(reference.tree_layout, _outputs, returns=TreeLayout)
