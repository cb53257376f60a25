from torch import Tensor

from torch_specops.reference.batch import allows, filled


def grammar_reject_drafts(drafts: Tensor, grammar_drafts: Tensor, bitmask: Tensor, mask_starts: Tensor) -> Tensor:
    num_acceptable = filled(drafts, (len(drafts),), drafts.shape[1])
    for request, start in enumerate(mask_starts.tolist()):
        if start < 0:
            continue
        for j, (draft, fed) in enumerate(zip(drafts[request].tolist(), grammar_drafts[request].tolist(), strict=True)):
            if draft < 0 or draft != fed or draft not in allows(bitmask, start + j):
                num_acceptable[request] = j
                break
    return num_acceptable
