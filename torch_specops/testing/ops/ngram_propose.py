from torch_specops.testing.strategies import Args, Batch, Request


def strategy(batch: Batch) -> Args:
    width = batch.size() + 2
    min_n = batch.pick((1, 1, 2, 2, 3, 5))
    max_n = min_n + batch.pick((0, 1, 2, 3, 8, 40 if width < 2000 else 14, 1024 - min_n if width < 300 else 5))
    k = batch.width(1024)
    batch.add_requests(crowd=33 if width < 200 else 0)
    optional = batch.optional("max_drafts", probability=0.6)

    def values(request: Request) -> Args:
        history = recurring(request, request.count(width), min_n, max_n)
        limit = request.limit(request.choice((-1, 0, 1, 2, k, k, k + 1, request.randint(0, k))))
        return {"tokens": history, "lengths": len(history), **optional(max_drafts=limit)}

    args: Args = batch.pack(values, tokens=width) | {"min_n": min_n, "max_n": max_n, "k": k}
    if batch.uses("max_len", 0.3):
        args["max_len"] = batch.shared.limit(int(args["lengths"][0]) + batch.pick((2, 0, 1, 3, 4, k, k + 1)))
    if batch.chance(0.3, "drafts_per_match"):
        args["drafts_per_match"] = batch.pick((1.0, 0.0, 0.5, 0.7, 1.5, 1 / 3, 2.0, 1024.0))
    return args | {flag: True for flag in ("latest", "periodic") if batch.chance(0.4, flag)}


def recurring(request: Request, length: int, min_n: int, max_n: int) -> list[int]:
    """Tokens from a tiny alphabet, or distinct ones in which the last few recur at chosen places."""
    # Ids that differ only in their high bits tell a full comparison from a 16-bit or a float one.
    base, step = request.choice(((0, 1), (0, 1), (1, 2**16), (2**31 - 2**17, 1)))
    if length < 2 or request.chance(0.7 if length < 12 else 0.2):
        ids = request.sequence(range(request.randint(1, 4)), length)
    else:
        ids = list(range(length))
        for _ in range(request.choice((0, 1, 1, 1, 2, 3, 4))):
            straddling = min(request.edge(length) + request.randint(0, min_n), length - 1)
            end = request.choice((straddling, 1 + request.position(length - 1)))
            n = min(request.choice((min_n - 1, min_n, max_n, max_n + 1, request.randint(min_n, max_n))), end)
            ids[end - n : end] = ids[length - n :]
    return [(base + token * step) % 2**31 for token in ids]
