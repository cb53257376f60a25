from torch import Tensor

from torch_specops.reference.batch import live_requests


def append_tokens_(
    tokens: Tensor, lengths: Tensor, new_tokens: Tensor, num_new: Tensor, *, slots: Tensor | None = None
) -> None:
    for request, slot in live_requests(len(num_new), slots):
        for token in new_tokens[request, : int(num_new[request])].tolist():
            tokens[slot, int(lengths[slot])] = token
            lengths[slot] += 1
