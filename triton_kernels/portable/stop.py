"""The stop rules for one token, shared by every op that stops."""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.lanes import LANES, any_lane, lane_min, lanes, load_if
from torch_specops.triton_kernels.portable.values import INT_MAX, clamp, load_count, load_int, load_long, row_of


@triton.jit
def tokens_until(limits, limits_format, index, generated):
    """How many more tokens reach `min_tokens` or `max_tokens`, saturated to 0..INT_MAX."""
    limit = load_long(limits, limits_format, index)
    return tl.where(limit > generated, clamp(limit - generated, 0, INT_MAX), 0).to(tl.int32)


@triton.jit
def output_span(lengths, lengths_format, slot, history_width, generated):
    """(start, end) of the generated tokens in a slot's history; empty without histories."""
    end = load_count(lengths, lengths_format, slot, history_width)
    return end - clamp(generated, 0, end).to(tl.int32), end


@triton.jit
def _byte_span(token, vocab_offsets, vocab_offsets_format, num_offsets, table_bytes):
    known = (token >= 0) & (token < num_offsets - 1)
    begin = clamp(load_int(vocab_offsets, vocab_offsets_format, token, known), 0, table_bytes)
    return begin, clamp(load_int(vocab_offsets, vocab_offsets_format, token + 1, known), begin, table_bytes)


@triton.jit
def stop_of_token(
    token, past_min, at_max,
    stop_ids, stop_ids_format, num_ids,
    stop_bytes, stop_bytes_stride1, stop_lengths, stop_lengths_format, num_strings, string_width,
    vocab_bytes, vocab_offsets, vocab_offsets_format, num_offsets, table_bytes,
    history, history_format, output_start, output_end,
    pending, pending_format, num_pending,
):  # fmt: skip
    """(reason, stop_index, overshoot) of a scalar token that follows the history's output and the pending tokens.

    `stop_ids`, `stop_bytes`, `stop_lengths`, `history` and `pending` point at the request's own rows.
    """
    column = tl.cast(INT_MAX, tl.int32)
    for base in range(0, num_ids, LANES):
        columns = base + lanes()
        listed = load_long(stop_ids, stop_ids_format, columns, columns < num_ids, -1)
        column = tl.minimum(column, lane_min(tl.where((listed == token) & (token >= 0), columns, INT_MAX)))

    # Each lane tries one string against one end inside the token. Pairs are numbered so that the lowest wins.
    begin, end = _byte_span(token, vocab_offsets, vocab_offsets_format, num_offsets, table_bytes)
    strings = tl.maximum(num_strings, 1)
    num_pairs = tl.minimum(end - begin, (INT_MAX - LANES) // strings) * num_strings
    winner = tl.cast(INT_MAX, tl.int32)
    for base in range(0, tl.where(past_min & (column == INT_MAX), num_pairs, 0), LANES):
        pairs = base + lanes()
        string = pairs % strings
        left = clamp(load_int(stop_lengths, stop_lengths_format, string, pairs < num_pairs), 0, string_width)
        alive = (left > 0) & (pairs < winner)
        # The text is compared backwards; `at` is one past the next byte, in the token that begins at `first`.
        first, at = begin, begin + pairs // strings + 1
        earlier = output_end - output_start + num_pending
        searching = any_lane(alive)
        while searching:
            comparing = alive & (left > 0) & (at > first)
            byte = load_if(vocab_bytes + (at - 1), comparing).to(tl.int32)
            wanted = load_if(row_of(stop_bytes, stop_bytes_stride1, string) + (left - 1), comparing).to(tl.int32)
            alive &= byte == wanted
            left -= comparing.to(tl.int32)
            at -= comparing.to(tl.int32)
            unfinished = alive & (left > 0)
            searching = any_lane(unfinished)
            within_token = any_lane(unfinished & (at > first))
            if searching & (within_token == 0):
                earlier -= 1
                searching = earlier >= 0
                position = output_start + earlier
                previous = load_long(history, history_format, position, searching & (position < output_end))
                previous += load_long(pending, pending_format, position - output_end, position >= output_end)
                first, last = _byte_span(previous, vocab_offsets, vocab_offsets_format, num_offsets, table_bytes)
                at = last + 0 * pairs
        winner = tl.minimum(winner, lane_min(tl.where(alive & (left == 0), pairs, INT_MAX)))

    by_id, by_string = column != INT_MAX, winner != INT_MAX
    reason = tl.where(by_id, 1, tl.where(by_string, 2, tl.where(at_max, 3, 0)))
    stop_index = tl.where(by_id, column, tl.where(by_string, winner % strings, -1))
    return reason, stop_index, tl.where(by_string, end - begin - 1 - winner // strings, 0)
