import triton.language as tl

from torch_specops.csrc_npu.id_lists import COUNTED, WORDS, count_ids, load_ids
from torch_specops.csrc_npu.tiles import ban_unless, launch_over_tiles, own_share
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.plan import PARAM_SLOT, plan_rows, planned, rows_of
from torch_specops.triton_kernels.portable.values import load_count, row_of


def apply_allowed_tokens_(call: Call) -> None:
    plan_rows(call, "token_ids")
    launch_over_tiles(call, keep_listed_kernel, COUNTED)


@unspecialized
def keep_listed_kernel(
    logits, logits_stride, origin, vocab, plan, batch, splits, by_tiles,
    token_ids, token_ids_format, token_ids_stride, token_ids_width, num_ids, num_ids_format,
):  # fmt: skip
    """A program finds a request's listed tokens once for each of its tiles, and bans the others in its rows."""
    first_request, request_step, first_row, row_step, first_base, base_step = own_share(
        splits, by_tiles, origin, COUNTED
    )
    for request in range(first_request, batch, request_step):
        first, end = rows_of(plan, request)
        if first + first_row < end:
            p = planned(plan, request, PARAM_SLOT)
            ids, count = row_of(token_ids, token_ids_stride, p), load_count(num_ids, num_ids_format, p, token_ids_width)
            block, largest = 0, -1.0
            while (block < count) & (largest < 0):
                largest = tl.max(load_ids(ids, token_ids_format, block, count), 0)
                block += WORDS // token_ids_format
            if largest >= 0:
                for base in range(first_base, vocab, base_step):
                    listed = count_ids(tl.zeros((COUNTED,), tl.float32), base, ids, token_ids_format, 0, count)
                    for row in range(first + first_row, end, row_step):
                        ban_unless(row_of(logits, logits_stride, row) - origin, base, vocab, listed > 0)
