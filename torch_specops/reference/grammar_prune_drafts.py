from torch import Tensor

from torch_specops.limits import MAX_INT32
from torch_specops.reference.batch import allows, filled


def grammar_prune_drafts(
    drafts: Tensor, grammar_drafts: Tensor, bitmask: Tensor, mask_starts: Tensor, *, parents: Tensor | None = None
) -> Tensor:
    pruned = filled(drafts, drafts.shape, -1)
    for request, start in enumerate(mask_starts.tolist()):
        stays = {-1}
        for i, (draft, fed) in enumerate(zip(drafts[request].tolist(), grammar_drafts[request].tolist(), strict=True)):
            parent = i - 1 if parents is None else int(parents[request, i])
            if draft < 0:
                continue
            if start < 0 or (draft == fed and parent in stays and draft in allows(bitmask, start + parent + 1)):
                stays.add(i)
                pruned[request, i] = min(draft, MAX_INT32)
    return pruned
