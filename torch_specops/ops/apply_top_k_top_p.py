import torch_specops.reference as reference
from torch_specops.ops._declare import op

apply_top_k_top_p_ = op(reference.apply_top_k_top_p_, writes=["logits"])
