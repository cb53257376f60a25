"""One launch of two stages: the first gathers each request's settings, and the second grows its tree."""

import torch
import triton
import triton.language as tl

from torch_specops.limits import MAX_NODES
from torch_specops.triton_kernels.portable.automaton_masks import bytes_of, target_of
from torch_specops.triton_kernels.portable.draft_table import (
    CERTAIN,
    CONTEXTS,
    ENTRY_WORDS,
    TOKEN_BITS,
    TOKEN_MASK,
    key_and_place,
    words_of,
)
from torch_specops.triton_kernels.portable.fuse import fuse
from torch_specops.triton_kernels.portable.lanes import ASCEND, any_lane, load_if, wait_for_loads
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.masks import DEAD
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
_LONGEST_SEARCH, _UNKNOWN_WEIGHT, _LEAST_CHANCE = tl.constexpr(32), tl.constexpr(8.0), tl.constexpr(1e-9)
# A request's columns in `settings`.
_SLOT, _LENGTH, _MAX_DEPTH, _SEED, _SALT, _STATE, _COLUMNS = map(tl.constexpr, range(7))


def tree_propose(call: Call) -> None:
    batch, k = call["drafts"].shape
    num_params = min((len(call[name]) for name in ("temperature", "salts") if call[name] is not None), default=batch)
    call.set(batch=batch, num_params=num_params, entries=call["table"].shape[1])
    call.scratch("settings", batch, _COLUMNS.value, dtype=torch.int64)
    call.scratch("noise_scales", batch, dtype=torch.float32)
    call.scratch("child_tokens", batch, k, 2 * _CHILDREN.value)
    call.scratch("child_chances", batch, k, _CHILDREN.value, dtype=torch.float32)
    call.launch(tree_propose_kernel, batch, warps=8)


@unspecialized
def gather_settings_kernel(
    settings, noise_scales, batch, k, slots, slots_format, tokens_len, param_slots, param_slots_format, num_params,
    lengths, lengths_format, tokens_width, max_depth, max_depth_format,
    temperature, temperature_format, seeds, seeds_format, salts, salts_format, states, states_format, transitions_len,
):  # fmt: skip
    """A program follows a request's slots to its settings. Padding and the dead get depth 0, the greedy no noise."""
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        slot = slot_of(slots, slots_format, request, tokens_len)
        p = slot_of(param_slots, param_slots_format, request, num_params)
        live = (slot >= 0) & (p >= 0)
        state = load_int(states, states_format, request, live, -1)
        length, deepest, own_temperature = 0, 0, 0.0
        if live & (state >= -1) & (state < transitions_len):
            length = load_count(lengths, lengths_format, slot, tokens_width)
            deepest = load_count(max_depth, max_depth_format, request, k)
            own_temperature = load_float(temperature, temperature_format, p, 0.0)
        own = row_of(settings, _COLUMNS, request)
        tl.store(own + _SLOT, slot)
        tl.store(own + _LENGTH, length)
        tl.store(own + _MAX_DEPTH, deepest)
        tl.store(own + _SEED, load_long(seeds, seeds_format, p, live))
        tl.store(own + _SALT, load_long(salts, salts_format, p, live))
        tl.store(own + _STATE, state)
        scale = tl.where(own_temperature >= GREEDY_BELOW, tl.minimum(own_temperature, 1.0), 0.0)
        tl.store(noise_scales + request, scale)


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
def _votes(table, stride, stride1, stride2, entries, salt, last, second, third, copied, match_votes, kinds):
    """(tokens, their votes, the votes for unknown tokens). Lane 0 has the match's token, and each entry 16 lanes."""
    lanes = tl.arange(0, _CHILDREN)
    order = lanes.to(tl.float32)
    copy_weight = tl.where(copied >= 0, match_votes, 0).to(tl.float32)
    tokens, votes = tl.where(lanes == 0, copied, -1), tl.where(lanes == 0, copy_weight * CERTAIN, 0.0)
    total = _UNKNOWN_WEIGHT + copy_weight
    for kind in range(kinds):
        key, place = key_and_place(kind, last, second, third, salt, entries)
        entry, first = entry_of(table, stride, stride1, kind, place), kind * ENTRY_WORDS
        weight = tl.where(kind == 0, 22.0, tl.where(kind == 1, 6.0, tl.where(kind == 2, 4.0, 1.0)))
        weight = tl.where(tl.load(entry) == key, weight, 0.0)
        inside = (lanes >= first) & (lanes < first + ENTRY_WORDS)
        words = tl.load(words_of(entry, stride2, lanes - first), mask=inside, other=0)
        own = tl.where(order > tl.cast(first, tl.float32), (words >> TOKEN_BITS).to(tl.float32) * weight, 0.0)
        tokens, votes, total = tl.where(own > 0, words & TOKEN_MASK, tokens), votes + own, total + weight
    return tokens, votes, tl.maximum(total * CERTAIN - tl.sum(votes, 0), _UNKNOWN_WEIGHT * CERTAIN)


@triton.jit
def _with_guesses(tokens, votes, guesses, format):
    """A state's guesses take the lanes of the last kind of context."""
    columns = tl.arange(0, _CHILDREN) - (_CHILDREN - ENTRY_WORDS)
    if ASCEND:
        words = tl.zeros((_CHILDREN,), tl.int32)
        for column in range(1, ENTRY_WORDS):
            words = tl.where(columns == column, load_token(guesses, format, column), words)
    else:
        words = load_token(guesses, format, columns, columns > 0)
    own = tl.maximum((words >> TOKEN_BITS).to(tl.float32), 0.0) * CERTAIN
    return tl.where(own > 0, words & TOKEN_MASK, tokens), votes + own


@triton.jit
def _follow(
    start, token, transitions, format, stride, num_states, vocab_bytes, bytes_stride, num_bytes,
    offsets, offsets_format, num_tokens,
):  # fmt: skip
    """The state after a token's bytes, or DEAD. Takes a scalar token, or on a GPU lanes of them."""
    place, end = bytes_of(offsets, offsets_format, num_tokens, num_bytes, token, True)
    state = tl.where(place < end, start, DEAD)
    walking = any_lane(place < end)
    while walking:
        live = (state >= 0) & (place < end)
        byte = load_if(row_of(vocab_bytes, bytes_stride, place), live).to(tl.int32) & 0xFF
        after = target_of(transitions, format, stride, num_states, state, byte, live)
        state, place = tl.where(live, after, state), tl.where(live, place + 1, place)
        walking = any_lane((state >= 0) & (place < end))
    return state


@triton.jit
def _states_after(
    start, tokens, transitions, format, stride, num_states, vocab_bytes, bytes_stride, num_bytes,
    offsets, offsets_format, num_tokens,
):  # fmt: skip
    """`_follow` for each child. Ascend gathers one element at a time."""
    if ASCEND:
        states = tl.zeros((_CHILDREN,), tl.int32)
        for lane in range(_CHILDREN):
            state = _follow(
                start, _lane(tokens, lane), transitions, format, stride, num_states, vocab_bytes, bytes_stride,
                num_bytes, offsets, offsets_format, num_tokens,
            )  # fmt: skip
            states = _with_lane(states, lane, state)
    else:
        states = _follow(
            start, tokens, transitions, format, stride, num_states, vocab_bytes, bytes_stride, num_bytes,
            offsets, offsets_format, num_tokens,
        )  # fmt: skip
    return states


@triton.jit
def _shares(tokens, votes, unknown, noise_scale, seed, position):
    """Each token's share of the votes, tilted by the coming draw's Gumbel noise. A repeat has all of it each time."""
    exponent = tl.zeros((_CHILDREN,), tl.float32)
    if noise_scale > 0:
        # The noise of the token's block, and then its own.
        for stream in range(2):
            noise = gumbel(seed, position, stream, tokens >> (8 - 8 * stream))
            exponent += (noise - 1.0) * tl.where(stream == 0, 0.75 * noise_scale, 0.25 * noise_scale)
    tilt = tl.exp(exponent)
    pooled = tl.sum(tl.where(tokens[:, None] == tokens[None, :], votes[None, :], 0.0), 1)
    return pooled * tilt / (unknown + tl.sum(votes * tilt, 0))


@unspecialized
def grow_trees_kernel(
    drafts, parents, chances, num_drafts, child_tokens, child_chances, settings, noise_scales, batch, k, chain,
    table, table_stride, table_stride1, table_stride2, entries, tokens, tokens_format, tokens_stride,
    transitions, transitions_format, transitions_stride, transitions_len, guesses, guesses_format, guesses_stride,
    vocab_bytes, vocab_bytes_stride, vocab_bytes_len, vocab_offsets, vocab_offsets_format, vocab_offsets_len,
):  # fmt: skip
    """A program grows a request's tree best first: it lists the newest row's children, then adds the best child left.

    Row 0 is the history and row i+1 is draft i. What a row is stays in one lane of a few vectors, since Ascend cannot
    read back a scalar that it stored. Its children wait in `child_chances` and, with their states in the grammar,
    in `child_tokens`.
    """
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        own, base = row_of(settings, _COLUMNS, request), tl.cast(request, tl.int64) * k
        history = row_of(tokens, tokens_stride, tl.load(own + _SLOT))
        length, deepest = tl.load(own + _LENGTH).to(tl.int32), tl.load(own + _MAX_DEPTH).to(tl.int32)
        seed, salt, noise_scale = tl.load(own + _SEED), tl.load(own + _SALT), tl.load(noise_scales + request)

        lanes, none = tl.arange(0, _CHILDREN), tl.zeros((_ROWS,), tl.int32)
        row_tokens, row_parents, depths, matches, ends = none, none, none, none, none
        # The chance of each row's best child.
        best_chances = tl.zeros((_ROWS,), tl.float32)
        count, chance, depth, matched, end, state = 0, 1.0, 0, 0, 0, tl.load(own + _STATE).to(tl.int32)
        for row in range(k):
            if (count == row) & (depth < deepest):
                if matched == 0:
                    matched, end = _longest_match(row, length, history, tokens_format, row_tokens, row_parents)
                last, above, left = _step_back(row, length, history, tokens_format, row_tokens, row_parents)
                second, above, left = _step_back(above, left, history, tokens_format, row_tokens, row_parents)
                third, above, left = _step_back(above, left, history, tokens_format, row_tokens, row_parents)
                copied = load_int(history, tokens_format, end, matched > 0, -1)
                own_guesses = row_of(guesses, guesses_stride, state)
                bonus = tl.maximum(load_token(own_guesses, guesses_format, 0, state >= 0) >> TOKEN_BITS, 0)
                children, votes, unknown = _votes(
                    table, table_stride, table_stride1, table_stride2, entries, salt, last, second, third, copied,
                    matched * matched + bonus, tl.where(state >= 0, CONTEXTS - 1, CONTEXTS),
                )  # fmt: skip
                reached = tl.full((_CHILDREN,), -1, tl.int32)
                if state >= 0:
                    children, votes = _with_guesses(children, votes, own_guesses, guesses_format)
                    reached = _states_after(
                        state, children, transitions, transitions_format, transitions_stride, transitions_len,
                        vocab_bytes, vocab_bytes_stride, vocab_bytes_len,
                        vocab_offsets, vocab_offsets_format, vocab_offsets_len - 1,
                    )  # fmt: skip
                    votes = tl.where(reached == DEAD, 0.0, votes)
                shares = _shares(children, votes, unknown, noise_scale, seed, length + depth)
                tl.store(row_of(child_tokens, 2 * _CHILDREN, base + row) + lanes, children)
                tl.store(row_of(child_tokens, 2 * _CHILDREN, base + row) + _CHILDREN + lanes, reached)
                tl.store(row_of(child_chances, _CHILDREN, base + row) + lanes, chance * shares)
                best_chances = _with_lane(best_chances, row, tl.max(chance * shares, 0))
                matches, ends = _with_lane(matches, row, matched), _with_lane(ends, row, end)
                depths = _with_lane(depths, row, depth)
            tl.debug_barrier()
            chance, parent = _largest(best_chances)
            token = -1
            if chance >= _LEAST_CHANCE:
                listed = row_of(child_tokens, 2 * _CHILDREN, base + parent) + lanes
                waiting = tl.load(listed)
                rest = tl.load(row_of(child_chances, _CHILDREN, base + parent) + lanes)
                _, best_lane = _largest(rest)
                token, state = _lane(waiting, best_lane), _lane(tl.load(listed + _CHILDREN), best_lane)
                rest = tl.where(waiting == token, 0.0, rest)
                wait_for_loads()
                tl.store(row_of(child_chances, _CHILDREN, base + parent) + lanes, rest)
                best_chances = _with_lane(best_chances, parent, tl.where(chain != 0, 0.0, tl.max(rest, 0)))
                row_tokens = _with_lane(row_tokens, row + 1, token)
                row_parents = _with_lane(row_parents, row + 1, parent)
                count, depth, end = count + 1, _lane(depths, parent) + 1, _lane(ends, parent) + 1
                matched = tl.where((token == _lane(waiting, 0)) & (end < length), _lane(matches, parent) + 1, 0)
            tl.store(drafts + base + row, token)
            tl.store(parents + base + row, tl.where(count > row, parent - 1, -1))
            tl.store(chances + base + row, tl.where(count > row, chance, 0.0))
        tl.store(num_drafts + request, count)


tree_propose_kernel = fuse("tree_propose_kernel", gather_settings_kernel, grow_trees_kernel)
