"""One program walks each request's new tokens."""

import triton.language as tl

from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.plan import slot_of
from torch_specops.triton_kernels.portable.stop import output_span, stop_of_token, tokens_until
from torch_specops.triton_kernels.portable.values import INT_MAX, load_count, load_long, row_of


def check_stop(call: Call) -> None:
    tokens = call["tokens"]
    call.set(
        batch=len(call["num_new"]), num_slots=INT_MAX.value if tokens is None else len(tokens), prompt_lengths=None
    )
    call.launch(check_stop_kernel, call["batch"])


@unspecialized
def check_stop_kernel(
    num_kept, reason, stop_index, overshoot,
    new_tokens, new_tokens_format, new_tokens_stride, num_new, num_new_format, batch, new_tokens_width,
    num_generated, num_generated_format, min_tokens, min_tokens_format, max_tokens, max_tokens_format,
    stop_ids, stop_ids_format, stop_ids_stride, stop_ids_width, num_stop_ids, num_stop_ids_format,
    stop_bytes, stop_bytes_stride, stop_bytes_stride1, stop_lengths_width, stop_bytes_width,
    stop_lengths, stop_lengths_format, stop_lengths_stride,
    vocab_bytes, vocab_offsets, vocab_offsets_format, vocab_offsets_len, vocab_bytes_len,
    tokens, tokens_format, tokens_stride, tokens_width, lengths, lengths_format,
    prompt_lengths, prompt_lengths_format, slots, slots_format, num_slots,
    param_slots, param_slots_format, max_tokens_len,
):  # fmt: skip
    """Without `num_generated`, a request has generated what follows its prompt."""
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        slot = slot_of(slots, slots_format, request, num_slots)
        p = slot_of(param_slots, param_slots_format, request, max_tokens_len)
        kept, why, index, extra = 0, 0, -1, 0
        if (slot >= 0) & (p >= 0):
            length = load_count(lengths, lengths_format, slot, tokens_width)
            output = length - load_count(prompt_lengths, prompt_lengths_format, slot, length)
            generated = load_long(num_generated, num_generated_format, p, True, output)
            to_min = tokens_until(min_tokens, min_tokens_format, p, generated)
            to_max = tokens_until(max_tokens, max_tokens_format, p, generated)
            output_start, output_end = output_span(lengths, lengths_format, slot, tokens_width, generated)
            num_ids = load_count(num_stop_ids, num_stop_ids_format, p, stop_ids_width)
            count = load_count(num_new, num_new_format, request, new_tokens_width)
            new = row_of(new_tokens, new_tokens_stride, request)
            why = tl.where(to_max == 0, 3, 0)
            while (why == 0) & (kept < count):
                why, index, extra = stop_of_token(
                    load_long(new, new_tokens_format, kept), kept >= to_min, kept + 1 >= to_max,
                    row_of(stop_ids, stop_ids_stride, p), stop_ids_format, num_ids,
                    row_of(stop_bytes, stop_bytes_stride, p), stop_bytes_stride1,
                    row_of(stop_lengths, stop_lengths_stride, p), stop_lengths_format,
                    stop_lengths_width, stop_bytes_width,
                    vocab_bytes, vocab_offsets, vocab_offsets_format, vocab_offsets_len, vocab_bytes_len,
                    row_of(tokens, tokens_stride, slot), tokens_format, output_start, output_end,
                    new, new_tokens_format, kept,
                )  # fmt: skip
                kept += 1
        tl.store(num_kept + request, kept)
        tl.store(reason + request, why)
        tl.store(stop_index + request, index)
        tl.store(overshoot + request, extra)
