"""One program walks each request's new tokens."""

import triton.language as tl

from torch_specops.triton_kernels.portable.batch import slot_of
from torch_specops.triton_kernels.portable.lanes import NUM_WARPS
from torch_specops.triton_kernels.portable.launch import Args, launch, size_of, unspecialized
from torch_specops.triton_kernels.portable.stop import output_span, stop_of_token, stop_sizes, tokens_until
from torch_specops.triton_kernels.portable.values import INT_MAX, load_count, load_long, row_of


def check_stop(args: Args, max_programs: int) -> None:
    batch, new_width = args["new_tokens"].shape
    launch(
        check_stop_kernel,
        min(batch, max_programs),
        args,
        batch=batch,
        new_width=new_width,
        num_slots=INT_MAX.value if args["tokens"] is None else size_of(args["tokens"], 0),
        num_params=len(args["num_generated"]),
        **stop_sizes(args),
        num_warps=NUM_WARPS,
    )


@unspecialized
def check_stop_kernel(
    num_kept, reason, stop_index, overshoot,
    new_tokens, new_tokens_step, new_tokens_stride, num_new, num_new_step, batch, new_width,
    num_generated, num_generated_step, min_tokens, min_tokens_step, max_tokens, max_tokens_step,
    stop_ids, stop_ids_step, stop_ids_stride, stop_ids_width, num_stop_ids, num_stop_ids_step,
    stop_bytes, stop_bytes_stride, stop_bytes_stride1, num_strings, string_width,
    stop_lengths, stop_lengths_step, stop_lengths_stride,
    vocab_bytes, vocab_offsets, vocab_offsets_step, table_tokens, table_bytes,
    tokens, tokens_step, tokens_stride, history_width, lengths, lengths_step,
    slots, slots_step, num_slots, param_slots, param_slots_step, num_params,
):  # fmt: skip
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        slot = slot_of(slots, slots_step, request, num_slots)
        p = slot_of(param_slots, param_slots_step, request, num_params)
        kept, why, index, extra = 0, 0, -1, 0
        if (slot >= 0) & (p >= 0):
            generated = load_long(num_generated, num_generated_step, p)
            to_min = tokens_until(min_tokens, min_tokens_step, p, generated)
            to_max = tokens_until(max_tokens, max_tokens_step, p, generated)
            output_start, output_end = output_span(lengths, lengths_step, slot, history_width, generated)
            num_ids = load_count(num_stop_ids, num_stop_ids_step, p, stop_ids_width)
            count = load_count(num_new, num_new_step, request, new_width)
            new = row_of(new_tokens, new_tokens_stride, request)
            why = tl.where(to_max == 0, 3, 0)
            while (why == 0) & (kept < count):
                why, index, extra = stop_of_token(
                    load_long(new, new_tokens_step, kept), kept >= to_min, kept + 1 >= to_max,
                    row_of(stop_ids, stop_ids_stride, p), stop_ids_step, num_ids,
                    row_of(stop_bytes, stop_bytes_stride, p), stop_bytes_stride1,
                    row_of(stop_lengths, stop_lengths_stride, p), stop_lengths_step, num_strings, string_width,
                    vocab_bytes, vocab_offsets, vocab_offsets_step, table_tokens, table_bytes,
                    row_of(tokens, tokens_stride, slot), tokens_step, output_start, output_end,
                    new, new_tokens_step, kept,
                )  # fmt: skip
                kept += 1
        tl.store(num_kept + request, kept)
        tl.store(reason + request, why)
        tl.store(stop_index + request, index)
        tl.store(overshoot + request, extra)
