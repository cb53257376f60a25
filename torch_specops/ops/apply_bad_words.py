import torch_specops.reference as reference
from torch_specops.ops._declare import op

apply_bad_words_ = op(reference.apply_bad_words_, writes=["logits"])
