import math

import torch
from torch import Tensor

from torch_specops.testing.strategies import Args, Batch, Request, Scale

_FIELD_DTYPES = (
    *(torch.int64, torch.float32, torch.int32, torch.bfloat16, torch.bool, torch.uint8, torch.int8, torch.int16),
    *(torch.float16, torch.float64, torch.complex64, torch.complex128),
)


def strategy(batch: Batch) -> Args:
    shared = batch.shared
    count = 0 if batch.chance(0.06, "empty") else min(batch.size(), 2100)
    batch.add_requests(crowd=257)
    have = list(range(count))
    has_ids = batch.uses("have_ids", 0.75)
    if has_ids:
        have = [shared.limit(each) + 3 for each in shared.sample(have, count)]
        for _ in range(shared.randint(0, 2) if count else 0):
            have[shared.position(count)] = shared.choice((-1, shared.choice(have)))

    def values(request: Request) -> Args:
        present = have[request.position(count)] if count else 0
        if request.chance(0.7):
            return {"keep_ids": present}
        return {"keep_ids": request.choice((request.negative(), count, count + 3, request.limit(1) + present % 2**31))}

    least = 0 if has_ids and batch.chance(0.1, "empty") else 1
    fields = [any_tensor(batch, (count,)) for _ in range(least and batch.pick((1, 2, 3, 3, 4, 9, 18)))]
    return batch.pack(values) | {
        "fields": fields,
        "have_ids": torch.tensor(have, dtype=torch.int64) if has_ids else None,
    }


def any_tensor(batch: Batch, leading: tuple[int, ...]) -> Tensor:
    """Of any dtype and trailing shape."""
    shared, count = batch.shared, math.prod(leading)
    dtypes = [dtype for dtype in _FIELD_DTYPES if str(dtype).removeprefix("torch.") not in batch.lacks]
    dtype = batch.pick(dtypes if batch.signature is None else dtypes[batch.signature :: 4][:2])
    wide = shared.choice(batch.scale.value) if count < 200 and batch.scale is not Scale.LARGE else 67
    shape = (
        *leading,
        *batch.pick(((), (), (2,), (wide,), (3, 2), (2, 1, 3), (1 if "empty" in batch.lacks else 0,))),
    )
    values = torch.arange(math.prod(shape)).reshape(shape) * 7 + 10
    return (values % 3 == 1 if dtype == torch.bool else values % 2039).to(dtype)
