import torch_specops.reference as reference
from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes
from torch_specops.ops._declare import op
from torch_specops.ops._specs import ints


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    return {"pruned": Output((size["B"], size["K"]))}


grammar_prune_drafts = op(reference.grammar_prune_drafts, _outputs, returns="pruned", grammar_drafts=ints("B K"))
