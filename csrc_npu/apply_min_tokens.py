import triton
import triton.language as tl

from torch_specops.csrc_npu.id_lists import COUNTED, count_ids
from torch_specops.csrc_npu.tiles import any_of, load_tile
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.plan import PARAM_ROW, plan_rows, planned
from torch_specops.triton_kernels.portable.stop import num_held_back
from torch_specops.triton_kernels.portable.values import highest_masked, load_int, minus_infinity, row_of


def apply_min_tokens_(call: Call) -> None:
    plan_rows(call, "stop_ids")
    call.alias(raw="logits")
    call.launch(ban_stop_ids_kernel, call["num_rows"], writes=("logits",))


@triton.jit
def _allows_another(row, vocab, masked, ids, ids_format, count):
    base, found = 0, False
    while (base < vocab) & (found == 0):
        stops = count_ids(tl.zeros((COUNTED,), tl.float32), base, ids, ids_format, 0, count)
        found = any_of(tl.where(load_tile(row, base, vocab, COUNTED) <= masked, 1.0, stops) == 0)
        base += COUNTED
    return found


@unspecialized
def ban_stop_ids_kernel(
    logits, logits_stride, raw, num_rows, vocab, plan, num_generated, num_generated_format,
    min_tokens, min_tokens_format, stop_ids, stop_ids_format, stop_ids_stride, stop_ids_width,
    num_stop_ids, num_stop_ids_format,
):  # fmt: skip
    """A program bans one row's stop ids if another token is unmasked. `raw` gives the dtype of masks."""
    for row in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        count = num_held_back(
            num_generated, num_generated_format, min_tokens, min_tokens_format, num_stop_ids, num_stop_ids_format,
            stop_ids_width, plan, row,
        )  # fmt: skip
        if count > 0:
            own = row_of(logits, logits_stride, row)
            ids = row_of(stop_ids, stop_ids_stride, planned(plan, row, PARAM_ROW))
            can_go_on = _allows_another(own, vocab, highest_masked(raw), ids, stop_ids_format, count)
            if can_go_on:
                for column in range(count):
                    token = load_int(ids, stop_ids_format, column)
                    if (token >= 0) & (token < vocab):
                        tl.store(own + token, minus_infinity(own))
