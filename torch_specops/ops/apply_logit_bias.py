import torch_specops.reference as reference
from torch_specops.ops._declare import op

apply_logit_bias_ = op(reference.apply_logit_bias_, writes=["logits"])
