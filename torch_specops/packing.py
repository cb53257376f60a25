"""Builds the ops' tensors from ragged Python lists."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torch_specops.exporting import exportable
from torch_specops.limits import MAX_INT32, MAX_STOP_BYTES

Device = torch.device | str | None


@exportable
class StopStrings(NamedTuple):
    stop_bytes: Tensor
    stop_lengths: Tensor


@exportable
class VocabTable(NamedTuple):
    vocab_bytes: Tensor
    vocab_offsets: Tensor


@exportable
class BadWords(NamedTuple):
    word_tokens: Tensor
    word_offsets: Tensor


def cu_rows_from_counts(counts: Tensor | Sequence[int], *, device: Device = None) -> Tensor:
    """`cu_rows[B+1]` from each request's number of rows. A tensor is never read on the host, so this compiles.

    >>> cu_rows_from_counts([3, 0, 1]).tolist()
    [0, 3, 3, 4]
    """
    if not isinstance(counts, Tensor):
        if not all(isinstance(count, int) and count >= 0 for count in counts):
            raise ValueError(f"cu_rows_from_counts: counts must be integers and not negative, got {list(counts)}")
        counts = torch.tensor(counts, dtype=torch.int32)
    if counts.dim() != 1 or counts.dtype not in (torch.int32, torch.int64):
        raise ValueError(
            f"cu_rows_from_counts: counts must be int32 or int64 of shape [B], got {counts.dtype} {list(counts.shape)}"
        )
    return torch.nn.functional.pad(counts.to(device).cumsum(0, dtype=torch.int32), (1, 0))


def pack_token_ids(token_ids: Iterable[Iterable[int]], *, device: Device = None) -> Tensor:
    """Each request's ids as a row of an int32 [B, n] tensor padded with -1: stop ids, drafts or allowed tokens.

    >>> pack_token_ids([[2, 7], []]).tolist()
    [[2, 7], [-1, -1]]
    """
    rows = [list(row) for row in token_ids]
    for token in itertools.chain(*rows):
        if not 0 <= token <= MAX_INT32 or token != int(token):
            raise ValueError(f"a token id must be an integer between 0 and {MAX_INT32}, got {token}")
    return padded(rows, max(map(len, rows), default=0), device=device)


def pack_stop_strings(stop_strings: Iterable[Iterable[str | bytes]], *, device: Device = None) -> StopStrings:
    """Each request's stop strings, in UTF-8, as `check_stop` takes them.

    >>> pack_stop_strings([["é", "end"], []]).stop_lengths.tolist()
    [[2, 3], [0, 0]]
    """
    rows = [_encode(strings) for strings in stop_strings]
    count = max(map(len, rows), default=0)
    width = max(map(len, itertools.chain(*rows)), default=0)
    strings = [string for row in rows for string in row + [b""] * (count - len(row))]
    stop_bytes = _byte_tensor(b"".join(string.ljust(width, b"\0") for string in strings), device)
    stop_lengths = torch.tensor(list(map(len, strings)), dtype=torch.int32, device=device)
    return StopStrings(stop_bytes.reshape(len(rows), count, width), stop_lengths.reshape(len(rows), count))


def pack_vocab(token_bytes: Sequence[bytes], *, device: Device = None) -> VocabTable:
    """The token-to-bytes table of `check_stop`, from each token's bytes in id order.

    >>> pack_vocab([b"ab", b"", b"c"]).vocab_offsets.tolist()
    [0, 2, 2, 3]
    """
    offsets = cu_rows_from_counts(list(map(len, token_bytes)), device=device)
    return VocabTable(_byte_tensor(b"".join(token_bytes), device), offsets)


def pack_bad_words(bad_words: Sequence[Sequence[Sequence[int]]], *, device: Device = None) -> BadWords:
    """Each request's banned token sequences, as `apply_bad_words_` takes them.

    >>> pack_bad_words([[[5, 7], [3]], []]).word_offsets.tolist()
    [[0, 2, 3], [0, 0, 0]]
    """
    if not all(word for words in bad_words for word in words):
        raise ValueError("a bad word must have at least one token")
    count = max(map(len, bad_words), default=0)
    offsets = [[0, *itertools.accumulate([*map(len, words), *[0] * (count - len(words))])] for words in bad_words]
    return BadWords(
        pack_token_ids([itertools.chain(*words) for words in bad_words], device=device),
        torch.tensor(offsets, dtype=torch.int32, device=device).reshape(len(bad_words), count + 1),
    )


def padded(rows: Sequence[Sequence[int]], width: int, value: int = -1, *, device: Device = None) -> Tensor:
    """Ragged rows as an int32 [B, width] tensor."""
    filled = [[*row, *[value] * (width - len(row))] for row in rows]
    return torch.tensor(filled, dtype=torch.int32, device=device).reshape(len(rows), width)


def with_room(tokens: Tensor, capacity: int) -> Tensor:
    """Histories at least `capacity` long. A copy gets a quarter more, so that growing by steps takes linear time."""
    missing = capacity - tokens.shape[-1]
    return tokens if missing <= 0 else torch.nn.functional.pad(tokens, (0, missing + capacity // 4))


def _encode(strings: Iterable[str | bytes]) -> list[bytes]:
    if isinstance(strings, str | bytes):
        raise TypeError(f"each request needs a list of stop strings, got the single string {strings!r}")
    encoded = [string.encode() if isinstance(string, str) else string for string in strings]
    for string in encoded:
        if not 0 < len(string) <= MAX_STOP_BYTES:
            raise ValueError(f"a stop string must have between 1 and {MAX_STOP_BYTES} bytes, got {len(string)}")
    return encoded


def _byte_tensor(data: bytes, device: Device) -> Tensor:
    tensor = torch.frombuffer(bytearray(data), dtype=torch.uint8) if data else torch.empty(0, dtype=torch.uint8)
    return tensor.to(device)
