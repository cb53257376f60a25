import math

from torch import Tensor

from torch_specops.limits import MAX_INT32
from torch_specops.reference.batch import filled


def select_drafts(
    drafts: Tensor, parents: Tensor, chances: Tensor, k: int, *, budget: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Keep the best nodes of each request's candidate tree, and never a child without its parent.

    A node is worth the least chance on its path. Nodes are taken best first, and ties go to the earlier request and
    then to the earlier node. This is EAGLE-2's reranking; with `budget`, the batch's likeliest drafts share one pass.

    Args:
        drafts: [B, N] the candidates, N at most 1,024. A negative id is padding, and so are its descendants. So is an
            id that does not fit int32.
        parents: [B, N] the candidate that each one follows, which must come before it, or -1 for the history.
        chances: [B, N] how likely each is to be accepted along with its ancestors, read as fp32. Only their order
            counts, so a path's probability and its summed logprobs serve alike: zero and negative values are
            ordinary. A node with NaN or -inf is never taken, nor are its descendants.
        k: the most drafts for one request, at most 1,024.
        budget: [1] the most drafts for the whole batch; not negative. A tensor, so that a captured graph can vary it.

    Returns:
        drafts, parents: [B, k] int32, each request's nodes in the order taken, padded with -1. Any prefix is a tree.
        sources: [B, k] int32, their places among the candidates, padded with -1.

    Example:
        >>> drafts, parents = torch.tensor([[5, 6, 7, 8]]), torch.tensor([[-1, -1, 0, 1]])
        >>> kept = select_drafts(drafts, parents, torch.tensor([[0.3, 0.6, 0.1, 0.5]]).log(), 3)
        >>> kept.drafts.tolist(), kept.parents.tolist(), kept.sources.tolist()
        ([[6, 8, 5]], [[-1, 0, -1]], [[1, 3, 0]])
    """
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
