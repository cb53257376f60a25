"""The stop rules, shared by every op that stops.

A stage gathers each text's scalars into a line of `stop_rules`, so that the kernel that tests its tokens needs few
parameters. A *text* is a request's history, or one beam's.
"""

import torch
import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.automaton_masks import bytes_of
from torch_specops.triton_kernels.portable.lanes import LANES, any_lane, lane_min, lanes, load_if, store_if
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.plan import DEPTH, PARAM_ROW, REQUEST, num_generated_of, planned, slot_of
from torch_specops.triton_kernels.portable.values import INT_MAX, clamp, load_count, load_int, load_long, row_of

# The columns: how many more tokens reach `min_tokens` and `max_tokens`; where the text's rows of `stop_ids`,
# `stop_bytes`, `stop_lengths` and `tokens` begin; and which parts of the first and the last count.
_TO_MIN, _TO_MAX, _IDS, _BYTES, _LENGTHS, _HISTORY = map(tl.constexpr, range(6))
_NUM_IDS, _OUTPUT_START, _OUTPUT_END, _COLUMNS = map(tl.constexpr, range(6, 10))


def new_stop_rules(call: Call, texts_each: int = 1) -> None:
    call.default(**dict.fromkeys(("slots", "param_slots", "prompt_lengths", "num_stop_ids")))
    call.set(texts_each=texts_each, num_slots=INT_MAX.value if call["tokens"] is None else len(call["tokens"]))
    if "stop_rules" not in call.aliases:
        call.scratch("stop_rules", call["batch"] * texts_each, _COLUMNS.value, dtype=torch.int64)


@triton.jit
def _rule_of(stop_rules, text, column):
    return tl.load(row_of(stop_rules, _COLUMNS, text) + column)


@triton.jit
def room_of(stop_rules, text):
    """How many more tokens a text may have; -1 for padding, which has no other column."""
    return _rule_of(stop_rules, text, _TO_MAX)


@triton.jit
def tokens_until(limits, limits_format, index, generated):
    """How many more tokens reach `min_tokens` or `max_tokens`, saturated to 0..INT_MAX."""
    limit = load_long(limits, limits_format, index)
    return tl.where(limit > generated, clamp(limit - generated, 0, INT_MAX), 0).to(tl.int32)


@triton.jit
def num_held_back(
    num_generated, num_generated_format, min_tokens, min_tokens_format, num_stop_ids, num_stop_ids_format, width,
    plan, row,
):  # fmt: skip
    """How many stop ids `min_tokens` bans on a row. Without `num_generated`, that is what follows the prompt."""
    depth, p, count = planned(plan, row, DEPTH), planned(plan, row, PARAM_ROW), tl.cast(0, tl.int32)
    if depth >= 0:
        output = num_generated_of(plan, planned(plan, row, REQUEST))
        generated = load_long(num_generated, num_generated_format, p, True, output)
        to_min = tokens_until(min_tokens, min_tokens_format, p, generated)
        count = tl.where(depth < to_min, load_count(num_stop_ids, num_stop_ids_format, p, width), 0)
    return count


@unspecialized
def stop_rules_kernel(
    stop_rules, batch, texts_each, slots, slots_format, num_slots, param_slots, param_slots_format, max_tokens_len,
    num_generated, num_generated_format, min_tokens, min_tokens_format, max_tokens, max_tokens_format,
    stop_ids_stride, stop_ids_width, num_stop_ids, num_stop_ids_format, stop_bytes_stride, stop_lengths_stride,
    tokens_stride, tokens_width, lengths, lengths_format, prompt_lengths, prompt_lengths_format,
):  # fmt: skip
    """A program writes the lines of one request's texts. Without `num_generated`, that is what follows the prompt."""
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        slot = slot_of(slots, slots_format, request, num_slots).to(tl.int64)
        p = slot_of(param_slots, param_slots_format, request, max_tokens_len).to(tl.int64)
        for base in range(0, texts_each, LANES):
            texts = base + lanes()
            own, live = row_of(stop_rules, _COLUMNS, request * texts_each + texts), texts < texts_each
            to_max = tl.cast(-1, tl.int32)
            if (slot >= 0) & (p >= 0):
                length = load_count(lengths, lengths_format, slot, tokens_width)
                output = length - load_count(prompt_lengths, prompt_lengths_format, slot, length)
                generated = load_long(num_generated, num_generated_format, p, True, output)
                to_max, rows = tokens_until(max_tokens, max_tokens_format, p, generated), slot * texts_each + texts
                ends = clamp(load_long(lengths, lengths_format, rows, live, tokens_width), 0, tokens_width)
                store_if(own + _TO_MIN, tokens_until(min_tokens, min_tokens_format, p, generated), live)
                store_if(own + _IDS, p * stop_ids_stride, live)
                store_if(own + _BYTES, p * stop_bytes_stride, live)
                store_if(own + _LENGTHS, p * stop_lengths_stride, live)
                store_if(own + _HISTORY, rows * tokens_stride, live)
                store_if(own + _NUM_IDS, load_count(num_stop_ids, num_stop_ids_format, p, stop_ids_width), live)
                store_if(own + _OUTPUT_START, ends - clamp(generated, 0, ends), live)
                store_if(own + _OUTPUT_END, ends, live)
            store_if(own + _TO_MAX, to_max, live)


@triton.jit
def stop_of_token(
    token, stop_rules, text, pending, pending_format, num_pending, stop_ids, stop_ids_format,
    stop_bytes, stop_bytes_stride1, string_width, stop_lengths, stop_lengths_format, num_strings,
    vocab_bytes, vocab_offsets, vocab_offsets_format, num_offsets, table_bytes, history, history_format,
):  # fmt: skip
    """(reason, stop_index, overshoot) of a scalar token that follows a text's output and the pending tokens."""
    stop_ids, num_ids = stop_ids + _rule_of(stop_rules, text, _IDS), _rule_of(stop_rules, text, _NUM_IDS).to(tl.int32)
    stop_bytes += _rule_of(stop_rules, text, _BYTES)
    stop_lengths += _rule_of(stop_rules, text, _LENGTHS)
    history += _rule_of(stop_rules, text, _HISTORY)
    output_start = _rule_of(stop_rules, text, _OUTPUT_START).to(tl.int32)
    output_end = _rule_of(stop_rules, text, _OUTPUT_END).to(tl.int32)
    column = tl.cast(INT_MAX, tl.int32)
    for base in range(0, num_ids, LANES):
        columns = base + lanes()
        listed = load_long(stop_ids, stop_ids_format, columns, columns < num_ids, -1)
        column = tl.minimum(column, lane_min(tl.where((listed == token) & (token >= 0), columns, INT_MAX)))

    # Each lane tries one string against one end inside the token. Pairs are numbered so that the lowest wins.
    begin, end = bytes_of(vocab_offsets, vocab_offsets_format, num_offsets - 1, table_bytes, token)
    strings = tl.maximum(num_strings, 1)
    num_pairs = tl.minimum(end - begin, tl.cast(INT_MAX - LANES, tl.int32) // strings) * num_strings
    winner = tl.cast(INT_MAX, tl.int32)
    if (num_pending >= _rule_of(stop_rules, text, _TO_MIN)) & (column == INT_MAX):
        for base in range(0, num_pairs, LANES):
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
                    first, last = bytes_of(vocab_offsets, vocab_offsets_format, num_offsets - 1, table_bytes, previous)
                    at = last + 0 * pairs
            winner = tl.minimum(winner, lane_min(tl.where(alive & (left == 0), pairs, INT_MAX)))

    by_id, by_string = column != INT_MAX, winner != INT_MAX
    at_max = num_pending + 1 >= _rule_of(stop_rules, text, _TO_MAX)
    reason = tl.where(by_id, 1, tl.where(by_string, 2, tl.where(at_max, 3, 0)))
    stop_index = tl.where(by_id, column, tl.where(by_string, winner % strings, -1))
    return reason, stop_index, tl.where(by_string, end - begin - 1 - winner // strings, 0)
