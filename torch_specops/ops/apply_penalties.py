import torch_specops.reference as reference
from torch_specops.ops._declare import op

apply_penalties_ = op(reference.apply_penalties_, writes=["logits"])
