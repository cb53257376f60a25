"""Finds sequences of tokens in a row's text: its request's history, then the drafts that lead to it."""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.lanes import ASCEND, any_lane
from torch_specops.triton_kernels.portable.plan import PARENT, TOKEN, planned
from torch_specops.triton_kernels.portable.values import INF, INT_MAX, load_int, load_token

# Where a sequence ends that does not occur.
NEVER = INT_MAX
_SEARCHED = tl.constexpr(2048)


@triton.jit
def ends_the_text(alive, words, words_format, begin, last, history, history_format, length, plan, row, depth):
    """Whether `words[begin:last]` ends a row's text, in which it must fit where `alive`. Lanes are words or rows."""
    back, node = 1, row
    unfinished = any_lane(alive & (last > begin))
    while unfinished:
        compared = alive & (last - back >= begin)
        earlier = load_int(history, history_format, length + depth - back, compared & (back > depth))
        seen = tl.where(back > depth, earlier, planned(plan, node, TOKEN))
        wanted = load_int(words, words_format, last - back, compared, -1)
        alive &= (last - back < begin) | ((wanted == seen) & (wanted >= 0))
        back, node = back + 1, planned(plan, node, PARENT)
        unfinished = any_lane(alive & (last - back >= begin))
    return alive


@triton.jit
def end_in_history(words, words_format, count, since, history, history_format, length):
    """The index after the first `words[:count]` that begins at `since` or later, or NEVER."""
    # Ascend loads runs of int32, so there a token of 64 bits takes two lanes. Tokens fit the first.
    lanes, each = tl.arange(0, _SEARCHED), history_format if ASCEND else 1
    end, base = tl.cast(NEVER, tl.int32), since
    while (end == NEVER) & (base <= length - count):
        size = tl.minimum(length - count - base, _SEARCHED // each - 1) + 1
        matches = tl.where((lanes & (each - 1)) == 0, lanes.to(tl.float32), INF)
        for i in range(count):
            if ASCEND:
                seen = tl.load(history + (base + i).to(tl.int64) * each + lanes, lanes < size * each, -1)
            else:
                seen = load_token(history, history_format, base + i + lanes, lanes < size)
            matches = tl.where(seen == load_int(words, words_format, i), matches, INF)
        first = tl.minimum(tl.min(matches, 0), 1.0 * _SEARCHED).to(tl.int32) // each
        end, base = tl.where(first < size, base + first + count, NEVER), base + size
    return end
