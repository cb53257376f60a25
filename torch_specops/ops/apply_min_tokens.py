import torch_specops.reference as reference
from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes, require_beside
from torch_specops.ops._declare import op


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    require_beside(args, "parents", "drafts")
    return {}


apply_min_tokens_ = op(reference.apply_min_tokens_, _outputs, writes=["logits"])
