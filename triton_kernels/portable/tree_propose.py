"""One launch of two stages: the first gathers each request's settings, and the second grows its tree."""

import torch
import triton
import triton.language as tl

from torch_specops.limits import MAX_NODES
from torch_specops.triton_kernels.portable.automaton_masks import state_after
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
from torch_specops.triton_kernels.portable.lanes import ASCEND, wait_for_loads
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.masks import DEAD
from torch_specops.triton_kernels.portable.matching import best_match, extended, lanes_a_token, unmatched
from torch_specops.triton_kernels.portable.noise import gumbel
from torch_specops.triton_kernels.portable.plan import GREEDY_BELOW, slot_of
from torch_specops.triton_kernels.portable.ranking import first_of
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
# A row's words in `grown` are its children's tokens, their states in the grammar, and then these.
_TOKEN, _PARENT, _DEPTH, _MATCHED, _END = map(tl.constexpr, range(5))
_ROW_WORDS = tl.constexpr(2 * _CHILDREN.value + 8)


def tree_propose(call: Call) -> None:
    batch, k = call["drafts"].shape
    num_params = min((len(call[name]) for name in ("temperature", "salts") if call[name] is not None), default=batch)
    call.set(batch=batch, num_params=num_params, entries=call["table"].shape[1])
    call.scratch("settings", batch, _COLUMNS.value, dtype=torch.int64)
    call.scratch("noise_scales", batch, dtype=torch.float32)
    call.scratch("grown", batch, k, _ROW_WORDS.value)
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
def _stored(words, index, SIZE: tl.constexpr):
    """One of SIZE words that this program stored. Ascend can read them back only as a vector."""
    return _lane(tl.load(words + tl.arange(0, SIZE)), index) if ASCEND else tl.load(words + index)


@triton.jit
def _fact(rows, row, which):
    return _stored(rows + row * _ROW_WORDS + 2 * _CHILDREN, which, 8)


@triton.jit
def _step_back(row, length, history, format, rows):
    """The last token of `history[:length]` and the path to the row, or -1, and that text without it."""
    if row > 0:
        token, row = _fact(rows, row, _TOKEN), _fact(rows, row, _PARENT)
    else:
        token, length = load_int(history, format, length - 1, length > 0, -1), length - 1
    return token, row, length


@triton.jit
def _longest_match(last, second, third, row, left, length, history, format, rows):
    """(n, end) of the latest longest match of a text: `history[:left]`, the path to the row, and these three tokens."""
    longest, end, stop = 0, 0, length
    while (stop > 1) & (longest < _LONGEST_SEARCH):
        start = tl.maximum(stop - _POSITIONS // lanes_a_token(format), 1)
        # Few matches are longer, so most tiles take one reduction.
        scores = unmatched(format, stop - start, 1, _POSITIONS)
        for back in tl.static_range(1, 4):
            wanted = last if back == 1 else second if back == 2 else third
            scores = extended(scores, back, wanted, history, format, start, stop - start)
        n, found = best_match(scores, format, start, 1)
        compared, above, before = 3, row, left
        while (n == compared) & (n < _LONGEST_SEARCH):
            wanted, above, before = _step_back(above, before, history, format, rows)
            compared += 1
            scores = extended(scores, compared, wanted, history, format, start, stop - start)
            n, found = best_match(scores, format, start, 1)
        longest, end, stop = tl.maximum(longest, n), tl.where(n > longest, found, end), start
    return longest, end


@triton.jit
def _entry(table, stride, stride1, entries, kind, salt, last, second, third, kinds):
    """(where a context's entry is, its weight if it holds that context). Takes a scalar kind, or on a GPU lanes."""
    key, place = key_and_place(kind, last, second, third, salt, entries)
    entry = entry_of(table, stride, stride1, kind, place)
    weight = tl.where(kind == 0, 22.0, tl.where(kind == 1, 6.0, tl.where(kind == 2, 4.0, 1.0)))
    return entry, tl.where((tl.load(entry) == key) & (kind < kinds), weight, 0.0)


@triton.jit
def _votes(table, stride, stride1, stride2, entries, salt, last, second, third, copied, match_votes, kinds):
    """(tokens, their votes, the votes for unknown tokens). Lane 0 has the match's token, and each entry 16 lanes."""
    lanes = tl.arange(0, _CHILDREN)
    if ASCEND:
        words, weights = tl.zeros((_CHILDREN,), tl.int32), tl.zeros((_CHILDREN,), tl.float32)
        for kind in range(CONTEXTS):
            entry, weight = _entry(table, stride, stride1, entries, kind, salt, last, second, third, kinds)
            first = kind * ENTRY_WORDS
            words += tl.load(entry - first + lanes, mask=(lanes >= first) & (lanes < first + ENTRY_WORDS), other=0)
            weights = tl.where(lanes.to(tl.float32) >= tl.cast(first, tl.float32), weight, weights)
    else:
        # All four at once, since each is a trip to memory that no cache is likely to spare.
        entry, weights = _entry(table, stride, stride1, entries, lanes // ENTRY_WORDS, salt, last, second, third, kinds)
        words = tl.load(words_of(entry, stride2, lanes % ENTRY_WORDS))
    is_key = (lanes & (ENTRY_WORDS - 1)) == 0
    votes = tl.where(is_key, 0.0, (words >> TOKEN_BITS).to(tl.float32) * weights)
    unspent = tl.sum(tl.where(is_key, weights * CERTAIN, -votes), 0)
    tokens = tl.where(lanes == 0, copied, tl.where(votes > 0, words & TOKEN_MASK, -1))
    votes = tl.where(lanes == 0, tl.where(copied >= 0, match_votes, 0).to(tl.float32) * CERTAIN, votes)
    return tokens, votes, tl.maximum(unspent, 0.0) + _UNKNOWN_WEIGHT * CERTAIN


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
def _states_after(
    start, tokens, transitions, format, stride, num_states, vocab_bytes, bytes_stride, num_bytes,
    offsets, offsets_format, num_tokens,
):  # fmt: skip
    """`state_after` for each child. Ascend gathers one element at a time."""
    if ASCEND:
        states = tl.zeros((_CHILDREN,), tl.int32)
        for lane in range(_CHILDREN):
            state = state_after(
                start, _lane(tokens, lane), transitions, format, stride, num_states, vocab_bytes, bytes_stride,
                num_bytes, offsets, offsets_format, num_tokens,
            )  # fmt: skip
            states = _with_lane(states, lane, state)
    else:
        states = state_after(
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
    drafts, parents, chances, num_drafts, grown, child_chances, settings, noise_scales, batch, k, chain,
    table, table_stride, table_stride1, table_stride2, entries, tokens, tokens_format, tokens_stride,
    transitions, transitions_format, transitions_stride, transitions_len, guesses, guesses_format, guesses_stride,
    vocab_bytes, vocab_bytes_stride, vocab_bytes_len, vocab_offsets, vocab_offsets_format, vocab_offsets_len,
):  # fmt: skip
    """A program grows a request's tree best first: it lists the newest row's children, then adds the best child left.

    Row 0 is the history and row i+1 is draft i. A row's children wait in `child_chances` and `grown`.
    """
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        own, base = row_of(settings, _COLUMNS, request), tl.cast(request, tl.int64) * k
        history = row_of(tokens, tokens_stride, tl.load(own + _SLOT))
        length, deepest = tl.load(own + _LENGTH).to(tl.int32), tl.load(own + _MAX_DEPTH).to(tl.int32)
        seed, salt, noise_scale = tl.load(own + _SEED), tl.load(own + _SALT), tl.load(noise_scales + request)

        lanes, rows = tl.arange(0, _CHILDREN), row_of(grown, _ROW_WORDS, base)
        # The chance of each row's best child.
        best_chances = tl.zeros((_ROWS,), tl.float32)
        count, chance, depth, matched, end, state = 0, 1.0, 0, 0, 0, tl.load(own + _STATE).to(tl.int32)
        last, parent = load_int(history, tokens_format, length - 1, length > 0, -1), 0
        for row in range(k):
            if (count == row) & (depth < deepest):
                second, above, left = _step_back(
                    parent, length - tl.where(row == 0, 1, 0), history, tokens_format, rows
                )
                third, above, left = _step_back(above, left, history, tokens_format, rows)
                # A child that goes on with its parent's match needs no search.
                if matched == 0:
                    matched, end = _longest_match(
                        last, second, third, above, left, length, history, tokens_format, rows
                    )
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
                facts = _with_lane(_with_lane(tl.full((8,), 0, tl.int32) + last, _PARENT, parent), _DEPTH, depth)
                facts = _with_lane(_with_lane(facts, _MATCHED, matched), _END, end)
                tl.store(rows + row * _ROW_WORDS + lanes, children)
                tl.store(rows + row * _ROW_WORDS + _CHILDREN + lanes, reached)
                tl.store(rows + row * _ROW_WORDS + 2 * _CHILDREN + tl.arange(0, 8), facts)
                tl.store(row_of(child_chances, _CHILDREN, base + row) + lanes, chance * shares)
                best_chances = _with_lane(best_chances, row, tl.max(chance * shares, 0))
            tl.debug_barrier()
            chance, last = tl.max(best_chances, 0), -1
            if chance >= _LEAST_CHANCE:
                parent = first_of(best_chances == chance)
                listed, waiting = rows + parent * _ROW_WORDS, row_of(child_chances, _CHILDREN, base + parent) + lanes
                count, depth, end = count + 1, _fact(rows, parent, _DEPTH) + 1, _fact(rows, parent, _END) + 1
                matched, copied, rest = _fact(rows, parent, _MATCHED), _stored(listed, 0, 8), tl.load(waiting)
                best_lane = first_of(rest == chance)
                last, state = _stored(listed, best_lane, _CHILDREN), _stored(listed + _CHILDREN, best_lane, _CHILDREN)
                matched = tl.where((last == copied) & (end < length), matched + 1, 0)
                rest = tl.where(tl.load(listed + lanes) == last, 0.0, rest)
                wait_for_loads()
                tl.store(waiting, rest)
                best_chances = _with_lane(best_chances, parent, tl.where(chain != 0, 0.0, tl.max(rest, 0)))
            tl.store(drafts + base + row, last)
            tl.store(parents + base + row, tl.where(count > row, parent - 1, -1))
            tl.store(chances + base + row, tl.where(count > row, chance, 0.0))
        tl.store(num_drafts + request, count)


tree_propose_kernel = fuse("tree_propose_kernel", gather_settings_kernel, grow_trees_kernel)
