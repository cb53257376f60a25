import torch

import torch_specops.reference as reference
from torch_specops.limits import MAX_VOCAB
from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes, require_range
from torch_specops.ops._declare import op
from torch_specops.ops._specs import Spec, ints


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    require_range("the number of tokens in vocab_offsets", size["T"], 0, MAX_VOCAB)
    return {"bitmask": Output((size["states"], (size["T"] + 31) // 32))}


automaton_masks = op(
    reference.automaton_masks,
    _outputs,
    returns="bitmask",
    accepting=Spec((torch.bool,), ints("states").dims),
    stop_ids=ints("ids"),
)
