from typing import NamedTuple

from torch import Tensor

import torch_specops.reference as reference
from torch_specops.ops._call import Output
from torch_specops.ops._checks import STOP_STRING_ARGUMENTS, Args, Sizes, require_together
from torch_specops.ops._declare import op


class StopCheck(NamedTuple):
    num_kept: Tensor
    reason: Tensor
    stop_index: Tensor
    overshoot: Tensor


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    require_together(args, *STOP_STRING_ARGUMENTS, "tokens", "lengths")
    return dict.fromkeys(StopCheck._fields, Output((size["B"],)))


check_stop = op(reference.check_stop, _outputs, returns=StopCheck)
