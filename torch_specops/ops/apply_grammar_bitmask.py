import torch_specops.reference as reference
from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes, require_one_of
from torch_specops.ops._declare import op


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    require_one_of(args, "mask_starts", "mask_rows")
    return {}


apply_grammar_bitmask_ = op(reference.apply_grammar_bitmask_, _outputs, writes=["logits"])
