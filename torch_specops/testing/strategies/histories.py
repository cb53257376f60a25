"""Calls of the ops that keep histories and per-request state."""

import math

import torch
from torch import Tensor

from torch_specops.testing.calls import Args
from torch_specops.testing.strategies.batch import Batch
from torch_specops.testing.strategies.choices import Scale
from torch_specops.testing.strategies.request import Request

_FIELD_DTYPES = (
    *(torch.int64, torch.float32, torch.int32, torch.bfloat16, torch.bool, torch.uint8, torch.int8, torch.int16),
    *(torch.float16, torch.float64, torch.complex64, torch.complex128),
)


def ngram_propose(batch: Batch) -> Args:
    choices = batch.choices
    width = choices.size() + 2
    min_n = choices.pick((1, 1, 2, 2, 3, 5))
    max_n = min_n + choices.pick((0, 1, 2, 3, 8, 40 if width < 2000 else 14, 1024 - min_n if width < 300 else 5))
    k = choices.width(1024)
    batch.add_requests(crowd=33 if width < 200 else 0)
    optional = batch.optional("max_drafts", probability=0.6)

    def values(request: Request) -> Args:
        history = recurring(request, request.count(width), min_n, max_n)
        limit = request.limit(request.choice((-1, 0, 1, 2, k, k, k + 1, request.randint(0, k))))
        return {"tokens": history, "lengths": len(history), **optional(max_drafts=limit)}

    args: Args = batch.pack(values, tokens=width) | {"min_n": min_n, "max_n": max_n, "k": k}
    if choices.uses("max_len", 0.3):
        args["max_len"] = batch.shared.limit(int(args["lengths"][0]) + choices.pick((2, 0, 1, 3, 4, k, k + 1)))
    if choices.chance(0.3, "drafts_per_match"):
        args["drafts_per_match"] = choices.pick((1.0, 0.0, 0.5, 0.7, 1.5, 1 / 3, 2.0, 1024.0))
    return args | {flag: True for flag in ("latest", "periodic") if choices.chance(0.4, flag)}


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


def append_tokens_(batch: Batch) -> Args:
    width, columns = batch.choices.size(), batch.choices.width(1025)
    batch.add_requests(crowd=257 if max(width, columns) < 200 else 0)

    def values(request: Request) -> Args:
        count = request.count(min(columns, width))
        length = request.count(width - count)
        new_tokens = request.sequence((1, 2, 3, 4, 5, 2**24 + 1, 2**31 - 1), count)
        return {"tokens": [0] * length, "lengths": length, "new_tokens": new_tokens, "num_new": count}

    return batch.pack(values, tokens=width, new_tokens=columns)


def spec_info_filter(batch: Batch) -> Args:
    choices, shared = batch.choices, batch.shared
    count = 0 if choices.chance(0.06, "empty") else min(choices.size(), 2100)
    batch.add_requests(crowd=257)
    have = list(range(count))
    has_ids = choices.uses("have_ids", 0.75)
    if has_ids:
        have = [shared.limit(each) + 3 for each in shared.sample(have, count)]
        for _ in range(shared.randint(0, 2) if count else 0):
            have[shared.position(count)] = shared.choice((-1, shared.choice(have)))

    def values(request: Request) -> Args:
        present = have[request.position(count)] if count else 0
        if request.chance(0.7):
            return {"keep_ids": present}
        return {"keep_ids": request.choice((request.negative(), count, count + 3, request.limit(1) + present % 2**31))}

    least = 0 if has_ids and choices.chance(0.1, "empty") else 1
    fields = [_field(batch, count) for _ in range(least and choices.pick((1, 2, 3, 3, 4, 9, 18)))]
    return batch.pack(values) | {
        "fields": fields,
        "have_ids": torch.tensor(have, dtype=torch.int64) if has_ids else None,
    }


def _field(batch: Batch, count: int) -> Tensor:
    choices, shared = batch.choices, batch.shared
    dtypes = [dtype for dtype in _FIELD_DTYPES if str(dtype).removeprefix("torch.") not in choices.lacks]
    dtype = choices.pick(dtypes if choices.signature is None else dtypes[choices.signature :: 4][:2])
    wide = shared.choice(choices.scale.value) if count < 200 and choices.scale is not Scale.LARGE else 67
    shape = (count, *choices.pick(((), (), (2,), (wide,), (3, 2), (2, 1, 3), (1 if "empty" in choices.lacks else 0,))))
    values = torch.arange(math.prod(shape)).reshape(shape) * 7 + 10
    return (values % 3 == 1 if dtype == torch.bool else values % 2039).to(dtype)
