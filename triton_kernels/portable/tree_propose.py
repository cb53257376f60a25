"""One program grows each request's tree, a node at a time.

Row 0 is the history and row i+1 is draft i. What a row is stays in one lane of a few vectors, since Ascend cannot read
back a scalar that it stored. Its children wait in scratch: one lane for each word of its four entries, and the first
for the token that follows its match.
"""

import torch
import triton
import triton.language as tl

from torch_specops.limits import MAX_NODES
from torch_specops.triton_kernels.portable.draft_table import (
    CERTAIN,
    CONTEXTS,
    ENTRY_WORDS,
    TOKEN_BITS,
    TOKEN_MASK,
    key_and_place,
    words_of,
)
from torch_specops.triton_kernels.portable.lanes import ASCEND, wait_for_loads
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.noise import gumbel
from torch_specops.triton_kernels.portable.plan import GREEDY_BELOW, slot_of
from torch_specops.triton_kernels.portable.values import (
    entry_of,
    load_count,
    load_float,
    load_int,
    load_long,
    load_token,
    row_of,
)

_ROWS, _CHILDREN = tl.constexpr(MAX_NODES), tl.constexpr(CONTEXTS.value * ENTRY_WORDS.value)
_POSITIONS = tl.constexpr(2048)
_LONGEST_SEARCH, _UNKNOWN_SAY, _LEAST_CHANCE = tl.constexpr(32), tl.constexpr(8.0), tl.constexpr(1e-9)


def tree_propose(call: Call) -> None:
    batch, k = call["drafts"].shape
    num_params = min((len(call[name]) for name in ("temperature", "salts") if call[name] is not None), default=batch)
    call.set(batch=batch, num_params=num_params, entries=call["table"].shape[1])
    call.scratch("child_tokens", batch, k, _CHILDREN.value)
    call.scratch("child_chances", batch, k, _CHILDREN.value, dtype=torch.float32)
    call.launch(grow_trees_kernel, batch, warps=8)


@triton.jit
def _lane(vector, index):
    return tl.sum(tl.where(tl.arange(0, vector.shape[0]) == index, vector, 0), 0)


@triton.jit
def _with_lane(vector, index, value):
    return tl.where(tl.arange(0, vector.shape[0]) == index, value, vector)


@triton.jit
def _largest(vector):
    """Its value and its first lane."""
    top, order = tl.max(vector, 0), tl.arange(0, vector.shape[0]).to(tl.float32)
    return top, tl.min(tl.where(vector == top, order, vector.shape[0] - 1.0), 0).to(tl.int32)


@triton.jit
def _step_back(row, length, history, format, row_tokens, row_parents):
    """The last token of `history[:length]` and the path to the row, or -1, and that text without it."""
    if row > 0:
        token, row = _lane(row_tokens, row), _lane(row_parents, row)
    else:
        token, length = load_int(history, format, length - 1, length > 0, -1), length - 1
    return token, row, length


@triton.jit
def _longest_match(row, length, history, format, row_tokens, row_parents):
    """(n, end) of the latest longest match of the row's text, which is `history[end - n:end]`."""
    # Ascend reads only whole runs of words, so there an int64 token takes two lanes.
    spread = format if ASCEND else 1
    lanes = tl.arange(0, _POSITIONS)
    order = lanes.to(tl.float32)
    longest, end, stop = 0, 0, length
    while (stop > 1) & (longest < _LONGEST_SEARCH):
        start = tl.maximum(stop - _POSITIONS // spread, 1)
        count = (stop - start) * spread
        alive = tl.where(((lanes & (spread - 1)) == 0) & (order < count.to(tl.float32)), order, -1.0)
        n, latest, above, left = 0, 0.0, row, length
        while (latest >= 0) & (n < tl.minimum(_LONGEST_SEARCH, stop - 1)):
            wanted, above, left = _step_back(above, left, history, format, row_tokens, row_parents)
            n += 1
            inside = tl.maximum(n - start, 0) * spread
            if ASCEND:
                seen = tl.load(row_of(history, format, start - n) + lanes, (lanes >= inside) & (lanes < count))
            else:
                seen = load_token(history, format, start - n + lanes, (lanes >= inside) & (alive >= 0))
            alive = tl.where((seen == wanted) & (order >= inside.to(tl.float32)), alive, -1.0)
            latest = tl.max(alive, 0)
            if (latest >= 0) & (n > longest):
                longest, end = n, start + latest.to(tl.int32) // spread
        stop = start
    return longest, end


@triton.jit
def _children(
    table, stride, stride1, stride2, entries, salt, last, second, third, copied, matched, rate, seed, position
):
    """Their tokens, and their shares of the row's chance. A token that comes twice has all of its share each time."""
    lanes = tl.arange(0, _CHILDREN)
    order = lanes.to(tl.float32)
    copy_say = tl.where(copied >= 0, matched * matched, 0).to(tl.float32)
    tokens, votes = tl.where(lanes == 0, copied, -1), tl.where(lanes == 0, copy_say * CERTAIN, 0.0)
    total = _UNKNOWN_SAY + copy_say
    for kind in range(CONTEXTS):
        key, place = key_and_place(kind, last, second, third, salt, entries)
        entry, first = entry_of(table, stride, stride1, kind, place), kind * ENTRY_WORDS
        say = tl.where(kind == 0, 22.0, tl.where(kind == 1, 6.0, tl.where(kind == 2, 4.0, 1.0)))
        say = tl.where(tl.load(entry) == key, say, 0.0)
        inside = (lanes >= first) & (lanes < first + ENTRY_WORDS)
        words = tl.load(words_of(entry, stride2, lanes - first), mask=inside, other=0)
        own = tl.where(order > tl.cast(first, tl.float32), (words >> TOKEN_BITS).to(tl.float32) * say, 0.0)
        tokens, votes, total = tl.where(own > 0, words & TOKEN_MASK, tokens), votes + own, total + say

    exponent = tl.zeros((_CHILDREN,), tl.float32)
    for stream in range(tl.where(rate > 0, 2, 0)):
        noise = gumbel(seed, position, stream, tokens >> (8 - 8 * stream))
        exponent += (noise - 1.0) * tl.where(stream == 0, 0.75 * rate, 0.25 * rate)
    luck = tl.exp(exponent)
    unknown = tl.maximum(total * CERTAIN - tl.sum(votes, 0), _UNKNOWN_SAY * CERTAIN)
    pooled = tl.sum(tl.where(tokens[:, None] == tokens[None, :], votes[None, :], 0.0), 1)
    return tokens, pooled * luck / (unknown + tl.sum(votes * luck, 0))


@unspecialized
def grow_trees_kernel(
    drafts, parents, chances, num_drafts, child_tokens, child_chances, batch, k, chain,
    table, table_stride, table_stride1, table_stride2, entries,
    tokens, tokens_format, tokens_stride, tokens_width, tokens_len,
    lengths, lengths_format, slots, slots_format, param_slots, param_slots_format, num_params,
    temperature, temperature_format, seeds, seeds_format, salts, salts_format, max_depth, max_depth_format,
):  # fmt: skip
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        slot = slot_of(slots, slots_format, request, tokens_len)
        p = slot_of(param_slots, param_slots_format, request, num_params)
        history, base = row_of(tokens, tokens_stride, slot), tl.cast(request, tl.int64) * k
        length, deepest, rate, seed, salt = 0, 0, 0.0, tl.cast(0, tl.int64), tl.cast(0, tl.int64)
        if (slot >= 0) & (p >= 0):
            length = load_count(lengths, lengths_format, slot, tokens_width)
            deepest = load_count(max_depth, max_depth_format, request, k)
            rate, seed = load_float(temperature, temperature_format, p, 0.0), load_long(seeds, seeds_format, p)
            rate = tl.where(rate >= GREEDY_BELOW, tl.minimum(rate, 1.0), 0.0)
            salt = load_long(salts, salts_format, p)

        lanes, none = tl.arange(0, _CHILDREN), tl.zeros((_ROWS,), tl.int32)
        row_tokens, row_parents, depths, matches, ends = none, none, none, none, none
        # The chance of each row's best child.
        offers = tl.zeros((_ROWS,), tl.float32)
        count, chance, depth, matched, end = 0, 1.0, 0, 0, 0
        for row in range(k):
            if (count == row) & (depth < deepest):
                if matched == 0:
                    matched, end = _longest_match(row, length, history, tokens_format, row_tokens, row_parents)
                last, above, left = _step_back(row, length, history, tokens_format, row_tokens, row_parents)
                second, above, left = _step_back(above, left, history, tokens_format, row_tokens, row_parents)
                third, above, left = _step_back(above, left, history, tokens_format, row_tokens, row_parents)
                copied = load_int(history, tokens_format, end, matched > 0, -1)
                children, shares = _children(
                    table, table_stride, table_stride1, table_stride2, entries, salt, last, second, third, copied,
                    matched, rate, seed, length + depth,
                )  # fmt: skip
                tl.store(row_of(child_tokens, _CHILDREN, base + row) + lanes, children)
                tl.store(row_of(child_chances, _CHILDREN, base + row) + lanes, chance * shares)
                offers = _with_lane(offers, row, tl.max(chance * shares, 0))
                matches, ends = _with_lane(matches, row, matched), _with_lane(ends, row, end)
                depths = _with_lane(depths, row, depth)
            tl.debug_barrier()
            chance, parent = _largest(offers)
            token = -1
            if chance >= _LEAST_CHANCE:
                waiting = tl.load(row_of(child_tokens, _CHILDREN, base + parent) + lanes)
                rest = tl.load(row_of(child_chances, _CHILDREN, base + parent) + lanes)
                token = _lane(waiting, _largest(rest)[1])
                rest = tl.where(waiting == token, 0.0, rest)
                wait_for_loads()
                tl.store(row_of(child_chances, _CHILDREN, base + parent) + lanes, rest)
                offers = _with_lane(offers, parent, tl.where(chain != 0, 0.0, tl.max(rest, 0)))
                row_tokens = _with_lane(row_tokens, row + 1, token)
                row_parents = _with_lane(row_parents, row + 1, parent)
                count, depth, end = count + 1, _lane(depths, parent) + 1, _lane(ends, parent) + 1
                matched = tl.where((token == _lane(waiting, 0)) & (end < length), _lane(matches, parent) + 1, 0)
            tl.store(drafts + base + row, token)
            tl.store(parents + base + row, tl.where(count > row, parent - 1, -1))
            tl.store(chances + base + row, tl.where(count > row, chance, 0.0))
        tl.store(num_drafts + request, count)
