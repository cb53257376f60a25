"""Vector work on lists of token ids. The chip has no vector scatter, so ids reach a tile's lanes by comparison."""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.ranking import positions
from torch_specops.triton_kernels.portable.values import INF

WORDS = tl.constexpr(512)
# The size of a tile whose tokens are counted. With whole tiles the counts would all but fill the on-chip buffer.
COUNTED = tl.constexpr(2048)


@triton.jit
def load_words(words, count, size: tl.constexpr):
    """The first `count` int32 words, then -1."""
    lanes = tl.arange(0, size)
    return tl.load(words + lanes, mask=lanes < count, other=-1)


@triton.jit
def low_words(format, size: tl.constexpr):
    """The lanes in which an integer begins: all of them for int32, every other one for int64."""
    return (tl.arange(0, size) & (format - 1)) == 0


@triton.jit
def load_ids(ids, format, start, end):
    """Up to WORDS // format ids from `start` on, as fp32. Other lanes are negative, and ids past int32 are +inf."""
    words = ids + tl.cast(start, tl.int64) * format
    count = tl.minimum(end - start, WORDS) * format
    values = load_words(words, count, WORDS).to(tl.float32)
    if format == 2:
        high = load_words(words + 1, count - 1, WORDS).to(tl.float32)
        whole = tl.where(high == 0, tl.where(values < 0, INF, values), high * INF)
        values = tl.where(low_words(format, WORDS), whole, -1.0)
    return values


@triton.jit
def count_ids(counts, base, ids, format, start, end):
    """Add to the tile at `base` how often each of its tokens occurs in `ids[start:end]`."""
    lanes = positions(COUNTED)
    for block in range(start, end, WORDS // format):
        wanted = load_ids(ids, format, block, end) - tl.cast(base, tl.float32)
        occurrences = tl.sum(tl.where((wanted >= 0) & (wanted < COUNTED), 1.0, 0.0), 0).to(tl.int32)
        # One pass for each distinct id. The vendor's memory planner fails on a `while` that carries the tile.
        lane, left = -1.0, occurrences
        for _ in range(occurrences):
            if left > 0:
                lane = tl.min(tl.where(wanted > lane, wanted, INF), 0)
                times = tl.sum(tl.where(wanted == lane, 1.0, 0.0), 0)
                counts += tl.where(lanes == lane, times, 0.0)
                left -= times.to(tl.int32)
    return counts
