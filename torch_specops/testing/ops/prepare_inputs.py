import itertools

import torch

from torch_specops.testing.strategies import Args, Batch, Padding, Request, Results

# The earlier requests get the pass's room.
EXEMPT = ("alone_or_in_any_order",)


def strategy(batch: Batch) -> Args:
    width, k, block_size = min(batch.size(), 1400), batch.width(130), batch.pick((2, 1, 3, 4, 16))
    batch.add_requests(most_rows=k + 1, crowd=257 if width + k < 70 else 0)
    plain = {name: batch.pick((0, 1, 1, 2)) for name in ("shift", "first_draft") if batch.uses(name, 0.4)}
    trees, optional = batch.trees(k, probability=0.7), batch.optional("max_inputs", "ended")
    num_blocks = -(-(width + k) // block_size)

    def values(request: Request) -> Args:
        length = request.count(width)
        blocks = [request.randrange(request.choice((9, 2**31 // block_size))) for _ in range(num_blocks)]
        if request.chance(0.3):
            blocks[request.choice((request.position(num_blocks), min(length // block_size, num_blocks - 1)))] = -1
        return {
            "tokens": [request.randrange(1, 2**31) for _ in range(width + plain.get("shift", 0))],
            "lengths": length,
            "computed": request.choice((max(length - 1, 0), request.count(length), request.randint(0, length), 0)),
            "drafts": request.spoiled(request.sequence(range(1, 99), len(request.parents)), 99, "negative_drafts"),
            "block_table": blocks,
            **optional(
                max_inputs=request.limit(request.count(request.choice((3, width + k)))),
                ended=request.choice((0, 0, 0, 0, 1, -2)),
            ),
        }

    args = batch.pack(values, drafts=k)
    wanted = int((args["lengths"] - args["computed"]).sum() + (args["drafts"] >= 0).sum())
    room = batch.pick((wanted + 2, wanted, batch.shared.randint(0, wanted), batch.shared.count(wanted), wanted + 130))
    return args | trees | plain | {"block_size": block_size, "num_inputs": max(room, int("empty" in batch.lacks))}


def mark_padding(args: Args, masks: Padding) -> None:
    columns = torch.arange(args["tokens"].shape[1]) - args.get("shift", 0)
    masks["tokens"] = masks["lengths"][:, None] | (columns < args["computed"][:, None])
    masks["tokens"] |= columns >= args["lengths"][:, None]
    missing = args["block_table"] < 0
    masks["block_table"] |= missing.cumsum(1) > missing.long()


def by_request(args: Args, results: Results) -> list[Results]:
    shares = []
    inputs, rows = (itertools.pairwise(results[name].tolist()) for name in ("cu_inputs", "cu_rows"))
    for (start, end), (first_row, end_row) in zip(inputs, rows, strict=True):
        own = {name: results[name][start:end] for name in ("input_ids", "positions", "cache_slots", "nodes")}
        shares.append(own | {"logit_rows": results["logit_rows"][first_row:end_row] - start})
    return shares
