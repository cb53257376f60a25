import triton.language as tl  # noqa: F401 (Triton's interpreter looks for it)

from torch_specops.triton_kernels.portable.lanes import LANES, lanes, load_if, store_if, wait_for_loads
from torch_specops.triton_kernels.portable.launch import Call, own_work, unspecialized
from torch_specops.triton_kernels.portable.plan import plan_rows, request_of
from torch_specops.triton_kernels.portable.quads import place_of
from torch_specops.triton_kernels.portable.values import entry_of, load_count, load_int, rounded_for, row_of, to_float


def apply_logit_bias_(call: Call) -> None:
    plan_rows(call, "token_ids")
    call.set(token_counts=None)
    call.launch(add_biases_kernel, call["batch"], call.row_splits(), writes=("logits",))


@unspecialized
def add_biases_kernel(
    logits, logits_stride, logits_stride1, logits_width, origin, vocab, token_counts, token_counts_width, plan,
    batch, num_rows, splits, token_ids, token_ids_format, token_ids_stride, token_ids_width, num_ids, num_ids_format,
    bias, bias_stride, bias_stride1,
):  # fmt: skip
    """A program adds a request's biases to some of its rows, with one listed token in each lane."""
    first_request, request_step, split = own_work(splits)
    for request in range(first_request, batch, request_step):
        first, end, p, line = request_of(plan, request, batch, num_rows)
        if first + split < end:
            count = load_count(num_ids, num_ids_format, p, token_ids_width)
            for base in range(0, count, LANES):
                columns = base + lanes()
                token = load_int(row_of(token_ids, token_ids_stride, p), token_ids_format, columns, columns < count, -1)
                added = to_float(load_if(entry_of(bias, bias_stride, bias_stride1, p, columns), columns < count))
                known = (token >= origin) & (token < vocab)
                place = place_of(token - origin, known, token_counts, token_counts_width, line, logits_width)
                known &= place >= 0
                for row in range(first + split, end, splits):
                    logit = entry_of(logits, logits_stride, logits_stride1, row, place)
                    biased = rounded_for(logits, to_float(load_if(logit, known)) + added)
                    wait_for_loads()
                    store_if(logit, biased, known)
