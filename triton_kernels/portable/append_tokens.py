import triton.language as tl

from torch_specops.triton_kernels.portable.lanes import LANES, lanes, wait_for_loads
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.plan import slot_of
from torch_specops.triton_kernels.portable.values import load_count, load_int, row_of, store_int


def append_tokens_(call: Call) -> None:
    call.set(batch=len(call["num_new"]))
    call.launch(append_tokens_kernel, call["batch"], writes=("tokens", "lengths"))


@unspecialized
def append_tokens_kernel(
    tokens, tokens_format, tokens_stride, tokens_width, lengths, lengths_format,
    new_tokens, new_tokens_format, new_tokens_stride, num_new, num_new_format, batch, new_tokens_width,
    slots, slots_format, tokens_len,
):  # fmt: skip
    """A program appends one request's new tokens to its history, as far as there is room."""
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        slot = slot_of(slots, slots_format, request, tokens_len)
        if slot >= 0:
            length = load_count(lengths, lengths_format, slot, tokens_width)
            count = load_count(num_new, num_new_format, request, tl.minimum(new_tokens_width, tokens_width - length))
            for base in range(0, count, LANES):
                columns = base + lanes()
                live = columns < count
                new = load_int(row_of(new_tokens, new_tokens_stride, request), new_tokens_format, columns, live)
                store_int(row_of(tokens, tokens_stride, slot), tokens_format, length + columns, new, live)
            wait_for_loads()
            store_int(lengths, lengths_format, slot, length + count, count > 0)
