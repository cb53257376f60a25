import torch

import torch_specops.reference as reference
from torch_specops.limits import MAX_INT32
from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes, require_range
from torch_specops.ops._declare import op


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    require_range("num_rows", args["num_rows"], 0, MAX_INT32)
    return {"invalid": Output((args["num_rows"],), torch.bool)}


grammar_invalid_drafts = op(reference.grammar_invalid_drafts, _outputs)
