import torch_specops.reference as reference
from torch_specops.ops._declare import op

append_tokens_ = op(reference.append_tokens_, writes=["tokens", "lengths"])
