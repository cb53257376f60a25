from torch_specops.testing.strategies import Args, Batch, Request


def strategy(batch: Batch) -> Args:
    width = batch.width(130)
    batch.add_requests(most_rows=width + 1, crowd=130 if width < 9 else 0)

    def values(request: Request) -> Args:
        if "negative_drafts" in request.lacks:
            request.rows = width + 1
        request.rows = max(request.rows, 1)
        return {"drafts": request.spoiled(request.sequence((0, 1, 5), request.rows - 1), 6, "negative_drafts")}

    return batch.pack(values, drafts=width) | batch.trees(width)
