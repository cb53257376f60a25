"""One launch of two stages: the first gathers each request's stop rules, and the second tests its new tokens."""

import triton.language as tl

from torch_specops.triton_kernels.portable.fuse import fuse
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.stop import new_stop_rules, room_of, stop_of_token, stop_rules_kernel
from torch_specops.triton_kernels.portable.values import load_count, load_long, row_of


def check_stop(call: Call) -> None:
    call.set(batch=len(call["num_new"]))
    new_stop_rules(call)
    call.launch(check_stop_kernel, call["batch"])


@unspecialized
def find_stop_kernel(
    num_kept, reason, stop_index, overshoot, stop_rules, batch,
    new_tokens, new_tokens_format, new_tokens_stride, new_tokens_width, num_new, num_new_format,
    stop_ids, stop_ids_format, stop_bytes, stop_bytes_stride1, stop_bytes_width,
    stop_lengths, stop_lengths_format, stop_lengths_width,
    vocab_bytes, vocab_offsets, vocab_offsets_format, vocab_offsets_len, vocab_bytes_len, tokens, tokens_format,
):  # fmt: skip
    """A program tests one request's new tokens in order, until one of them stops it."""
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        to_max, new = room_of(stop_rules, request), row_of(new_tokens, new_tokens_stride, request)
        count = load_count(num_new, num_new_format, request, new_tokens_width)
        kept, why, index, extra = 0, tl.where(to_max == 0, 3, 0), -1, 0
        while (to_max > 0) & (why == 0) & (kept < count):
            why, index, extra = stop_of_token(
                load_long(new, new_tokens_format, kept), stop_rules, request, new, new_tokens_format, kept,
                stop_ids, stop_ids_format, stop_bytes, stop_bytes_stride1, stop_bytes_width,
                stop_lengths, stop_lengths_format, stop_lengths_width,
                vocab_bytes, vocab_offsets, vocab_offsets_format, vocab_offsets_len, vocab_bytes_len,
                tokens, tokens_format,
            )  # fmt: skip
            kept += 1
        tl.store(num_kept + request, kept)
        tl.store(reason + request, why)
        tl.store(stop_index + request, index)
        tl.store(overshoot + request, extra)


check_stop_kernel = fuse("check_stop_kernel", stop_rules_kernel, find_stop_kernel)
