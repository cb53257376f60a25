from torch_specops.testing.strategies import Args, Batch, Request


def strategy(batch: Batch) -> Args:
    width, columns = batch.size(), batch.width(1025)
    batch.add_requests(crowd=257 if max(width, columns) < 200 else 0)

    def values(request: Request) -> Args:
        count = request.count(min(columns, width))
        length = request.count(width - count)
        new_tokens = request.sequence((1, 2, 3, 4, 5, 2**24 + 1, 2**31 - 1), count)
        return {"tokens": [0] * length, "lengths": length, "new_tokens": new_tokens, "num_new": count}

    return batch.pack(values, tokens=width, new_tokens=columns)
