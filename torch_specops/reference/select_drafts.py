import math

from torch import Tensor

from torch_specops.limits import MAX_INT32
from torch_specops.reference.batch import filled


def select_drafts(
    drafts: Tensor, parents: Tensor, chances: Tensor, k: int, *, budget: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    candidates = []
    for request, own in enumerate(zip(drafts.tolist(), parents.tolist(), chances.float().tolist(), strict=True)):
        worths = {-1: math.inf}
        for node, (token, parent, chance) in enumerate(zip(*own, strict=True)):
            if 0 <= token <= MAX_INT32 and parent in worths and chance > -math.inf:
                worths[node] = min(chance, worths[parent])
                candidates.append((-worths[node], request, node))

    kept_drafts, kept_parents, sources = (filled(drafts, (len(drafts), k), -1) for _ in range(3))
    taken: list[list[int]] = [[] for _ in drafts]
    left = math.inf if budget is None else int(budget[0])
    for _, request, node in sorted(candidates):
        place, parent = len(taken[request]), int(parents[request, node])
        if place < k and left > 0:
            kept_drafts[request, place], sources[request, place] = drafts[request, node], node
            kept_parents[request, place] = -1 if parent < 0 else taken[request].index(parent)
            taken[request].append(node)
            left -= 1
    return kept_drafts, kept_parents, sources
