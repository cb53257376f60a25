"""How the references read a batch: rows, slots, counts and fp32 values."""

import ctypes
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor


def fp32(value: float) -> float:
    return ctypes.c_float(value).value


def parameter(values: Tensor | None, index: int, default: float = 0.0) -> float:
    return default if values is None else fp32(float(values[index]))


def slot_of(slots: Tensor | None, request: int) -> int:
    return request if slots is None else int(slots[request])


def live_requests(batch: int, *slot_maps: Tensor | None) -> Iterator[tuple[int, ...]]:
    """Each request that has no negative slot, followed by its slot in each of the maps."""
    for request in range(batch):
        if min(slots := [slot_of(each, request) for each in slot_maps]) >= 0:
            yield request, *slots


def listed(table: Tensor, counts: Tensor | None, index: int) -> list[int]:
    """A table's row, without whatever lies past its count."""
    values: list[int] = table[index].tolist()
    return values if counts is None else values[: int(counts[index])]


def prompt_rows(cu_rows: Tensor, num_prompt_rows: Tensor | None, request: int) -> range:
    first = int(cu_rows[request])
    return range(first, first + (0 if num_prompt_rows is None else int(num_prompt_rows[request])))


def sampling_rows(cu_rows: Tensor, num_prompt_rows: Tensor | None, request: int) -> range:
    return range(prompt_rows(cu_rows, num_prompt_rows, request).stop, int(cu_rows[request + 1]))


def drafts_of(drafts: Tensor, flat: bool, request: int, rows: range) -> list[int]:
    """The drafts that a request's rows test: one for each row but the last."""
    own = drafts[rows.start + 1 : rows.stop] if flat else drafts[request, : max(len(rows) - 1, 0)]
    return own.tolist()


def paths_of(
    drafts: Tensor | None, parents: Tensor | None, flat: bool, request: int, rows: range
) -> dict[int, list[int]]:
    """For each sampling row j that is not padding, the indices of the drafts that lead to it."""
    if parents is None:
        return {j: list(range(j)) for j in range(len(rows))}
    follows = drafts_of(parents, flat, request, rows)
    tokens = [0] * len(follows) if drafts is None else drafts_of(drafts, flat, request, rows)
    paths: dict[int, list[int]] = {0: []} if rows else {}
    for draft, (token, parent) in enumerate(zip(tokens, follows, strict=True)):
        if token >= 0 and parent + 1 in paths:
            paths[draft + 1] = [*paths[parent + 1], draft]
    return paths


def drafts_seen(drafts: Tensor, parents: Tensor | None, flat: bool, request: int, rows: range) -> dict[int, list[int]]:
    """For each of a request's rows that is not padding, the tokens that it sees after the history."""
    tokens, paths = drafts_of(drafts, flat, request, rows), paths_of(drafts, parents, flat, request, rows)
    return {rows[j]: [tokens[draft] for draft in path] for j, path in paths.items()}


def allows(bitmask: Tensor, mask_row: int) -> set[int]:
    words = bitmask[mask_row].tolist()
    return {32 * index + bit for index, word in enumerate(words) for bit in range(32) if word >> bit & 1}


def ban(logits: Tensor, row: int, token_ids: Sequence[int] | set[int]) -> None:
    logits[row, [token for token in token_ids if 0 <= token < logits.shape[1]]] = -math.inf


def row_status(row: Sequence[float]) -> int:
    if any(math.isnan(value) or value == math.inf for value in row):
        return 2
    return 1 if max(row) == -math.inf else 0


def logsumexp(values: Sequence[float]) -> float:
    top = max(values)
    return top if top == -math.inf else top + math.log(math.fsum(math.exp(value - top) for value in values))


def softmax(row: Sequence[float], temperature: float) -> list[float]:
    top = max(row)
    weights = [math.exp((value - top) / temperature) for value in row]
    total = math.fsum(weights)
    return [weight / total for weight in weights]


def filled(like: Tensor, shape: tuple[int, ...], value: float) -> Tensor:
    """An output that starts as padding: int32 for an integer value, else fp32."""
    dtype = torch.int32 if isinstance(value, int) else torch.float32
    return torch.full(shape, value, dtype=dtype, device=like.device)


def store(logits: Tensor, row: int, token: int, value: float) -> None:
    """Round to fp32 and then to the logits' dtype, overflowing to infinity."""
    logits[row, token] = torch.tensor(fp32(value), dtype=torch.float32)
