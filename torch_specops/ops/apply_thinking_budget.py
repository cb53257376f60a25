import torch_specops.reference as reference
from torch_specops.ops._declare import op

apply_thinking_budget_ = op(reference.apply_thinking_budget_, writes=["logits"])
