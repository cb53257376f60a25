"""One program appends each request's tokens."""

import triton.language as tl

from torch_specops.triton_kernels.portable.batch import slot_of
from torch_specops.triton_kernels.portable.lanes import ASCEND, LANES, NUM_WARPS, lanes
from torch_specops.triton_kernels.portable.launch import Args, launch, unspecialized
from torch_specops.triton_kernels.portable.values import load_count, load_int, row_of, store_int


def append_tokens_(args: Args, max_programs: int) -> None:
    batch, new_width = args["new_tokens"].shape
    num_slots, history_width = args["tokens"].shape
    launch(
        append_tokens_kernel,
        min(batch, max_programs),
        args,
        written=("tokens", "lengths"),
        batch=batch,
        new_width=new_width,
        num_slots=num_slots,
        history_width=history_width,
        num_warps=NUM_WARPS,
    )


@unspecialized
def append_tokens_kernel(
    tokens, tokens_step, tokens_stride, history_width, lengths, lengths_step,
    new_tokens, new_tokens_step, new_tokens_stride, num_new, num_new_step, batch, new_width,
    slots, slots_step, num_slots,
):  # fmt: skip
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        slot = slot_of(slots, slots_step, request, num_slots)
        if slot >= 0:
            length = load_count(lengths, lengths_step, slot, history_width)
            count = load_count(num_new, num_new_step, request, tl.minimum(new_width, history_width - length))
            for base in range(0, count, LANES):
                columns = base + lanes()
                live = columns < count
                new = load_int(row_of(new_tokens, new_tokens_stride, request), new_tokens_step, columns, live)
                store_int(row_of(tokens, tokens_stride, slot), tokens_step, length + columns, new, live)
            if not ASCEND:
                # Every thread must have read the old length before one of them writes the new one.
                tl.debug_barrier()
            store_int(lengths, lengths_step, slot, length + count, count > 0)
