from torch_specops.testing.strategies import Args, Batch, Request


def listed(request: Request, name: str, ids: list[int], counted: Args) -> Args:
    """A full row of ids and its count, or, if the call passes no count, a row that padding ends."""
    count = request.count(len(ids))
    return {name: ids if counted else ids[:count], **dict.fromkeys(counted, count)}


def strategy(batch: Batch) -> Args:
    vocab, _ = batch.vocab_and_rows()
    width, counted = batch.width(1025), batch.optional("num_ids")(num_ids=0)

    def values(request: Request) -> Args:
        ids = request.spoiled([request.position(vocab) for _ in range(width)], vocab)
        return {"logits": request.logits_rows(vocab), **listed(request, "token_ids", ids, counted)}

    return batch.pack(values, logits=vocab, token_ids=width) | batch.rows()


def in_step(request: Request, rivals: list[int], vocab: int, width: int, severity: float) -> Args:
    """No list at all, or one that begins with the likeliest tokens."""
    ids = [*dict.fromkeys(rivals[request.chance(severity) :]), *(request.position(vocab) for _ in range(width))]
    ids = request.spoiled(ids[:width], vocab) if request.chance(0.05 + severity / 2) else [-1] * width
    return {"allowed_ids": ids, "num_allowed_ids": request.count(width)}
