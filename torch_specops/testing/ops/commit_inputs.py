import itertools

import torch

from torch_specops.testing.calls import Args, offsets, slots_of
from torch_specops.testing.ops.spec_info_filter import any_tensor
from torch_specops.testing.strategies import Batch, Padding, Request, Results


def strategy(batch: Batch) -> Args:
    shared = batch.shared
    k, longest = batch.width(70) + batch.pick((0, 2, 3)), min(batch.size(), 300)
    batch.add_requests(most_rows=k + 1, crowd=257 if longest < 70 else 0)
    counts = [request.rows + request.choice((0, 0, 0, 1, request.count(longest))) for request in batch.requests]
    block_size = batch.pick((2, 1, 3, 16))
    num_blocks = sum(counts) // block_size + 2

    def values(request: Request) -> Args:
        request.branch()
        rows = [0, *(draft + 1 for draft in request.ancestors(request.count(max(request.rows - 1, 0))))]
        return {"computed": request.randrange(2**31 - 2000), "path": rows[: request.choice((k + 1,) * 5 + (0, 1, 2))]}

    shape = (num_blocks, block_size)
    caches = [any_tensor(batch, shape) for _ in range(batch.pick((1, 2, 3, 0 if "empty" not in batch.lacks else 1)))]
    # A model's layers are alike.
    caches += [cache.flip(0) for cache in caches[:1] * batch.pick((0, 0, 1, 9, 18))]
    cache_slots = shared.sample(range(num_blocks * block_size), sum(counts)) + [-1] * batch.pick((0, 1, 3, 130))
    args = batch.pack(values, path=k + 1) | batch.rows() | ({"path": None} if batch.chance(0.1) else {})
    return args | {"caches": caches, "cache_slots": torch.tensor(cache_slots).long(), "cu_inputs": offsets(counts)}


def mark_padding(args: Args, masks: Padding) -> None:
    masks["cache_slots"] = torch.arange(len(args["cache_slots"])) >= args["cu_inputs"][-1]
    if args["path"] is not None:
        ended = args["path"] < 0
        masks["path"] |= (ended.cumsum(1) > ended.long()) | (args["cu_rows"].diff() == 0)[:, None]


def by_request(args: Args, results: Results) -> list[Results]:
    shares, kept = [], itertools.pairwise(results["cu_kept"].tolist())
    for request, (slot, (first, end)) in enumerate(zip(slots_of(args, "slot"), kept, strict=True)):
        start = int(args["cu_inputs"][request])
        own = args["cache_slots"][start : start + end - first].long()
        share = {name: cache.flatten(0, 1)[own] for name, cache in results.items() if name.startswith("caches")}
        share["kept"] = results["kept"][first:end] - start
        shares.append(share | {"computed": results["computed"][slot]} if slot >= 0 else {})
    return shares
