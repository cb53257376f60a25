import torch_specops.reference as reference
from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes
from torch_specops.ops._declare import op
from torch_specops.ops._specs import ints


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    return {"num_acceptable": Output((size["B"],))}


grammar_reject_drafts = op(
    reference.grammar_reject_drafts, _outputs, returns="num_acceptable", grammar_drafts=ints("B K")
)
