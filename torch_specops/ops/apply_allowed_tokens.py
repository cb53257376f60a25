import torch_specops.reference as reference
from torch_specops.ops._declare import op

apply_allowed_tokens_ = op(reference.apply_allowed_tokens_, writes=["logits"])
