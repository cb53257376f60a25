from torch import Tensor

from torch_specops.reference.batch import slot_of


def append_tokens_(
    tokens: Tensor, lengths: Tensor, new_tokens: Tensor, num_new: Tensor, *, slots: Tensor | None = None
) -> None:
    for request in range(len(num_new)):
        slot = slot_of(slots, request)
        if slot < 0:
            continue
        for token in new_tokens[request, : int(num_new[request])].tolist():
            tokens[slot, int(lengths[slot])] = token
            lengths[slot] += 1
