from typing import NamedTuple

from torch import Tensor

import torch_specops.reference as reference
from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes
from torch_specops.ops._declare import op
from torch_specops.ops.verify_drafts import most_new_tokens


class VerifiedTree(NamedTuple):
    new_tokens: Tensor
    num_new: Tensor
    status: Tensor
    path: Tensor


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    each, columns = Output((size["B"],)), Output((size["B"], most_new_tokens(args, size)))
    return {"new_tokens": columns, "num_new": each, "status": each, "path": columns}


verify_tree = op(reference.verify_tree, _outputs, returns=VerifiedTree)
