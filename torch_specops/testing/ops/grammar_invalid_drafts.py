from torch_specops.testing.strategies import Args, Batch


def strategy(batch: Batch) -> Args:
    width = batch.width(1024)
    batch.add_requests(most_rows=width + 1, crowd=1025)
    args = batch.pack(lambda request: {"num_acceptable": request.randint(0, request.choice((request.rows, 1)))})
    return args | batch.rows() | {"num_rows": int(batch.rows()["cu_rows"][-1])}
