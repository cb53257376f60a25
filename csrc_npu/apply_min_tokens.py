"""Each core takes rows in turn. The search for a token that is still allowed usually ends in the first tile."""

import triton
import triton.language as tl

from torch_specops.csrc_npu.id_lists import COUNTED, count_ids
from torch_specops.csrc_npu.tiles import any_of, load_tile
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.plan import (
    DEPTH,
    LENGTH,
    PARAM_ROW,
    PROMPT_LENGTH,
    REQUEST,
    plan_rows,
    planned,
)
from torch_specops.triton_kernels.portable.stop import tokens_until
from torch_specops.triton_kernels.portable.values import (
    highest_masked,
    load_count,
    load_int,
    load_long,
    minus_infinity,
    row_of,
)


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
    """Without `num_generated`, a request has generated what follows its prompt. `raw` gives the dtype of masks."""
    for row in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        depth, request, p = planned(plan, row, DEPTH), planned(plan, row, REQUEST), planned(plan, row, PARAM_ROW)
        if depth >= 0:
            output = planned(plan, request, LENGTH) - planned(plan, request, PROMPT_LENGTH)
            generated = load_long(num_generated, num_generated_format, p, True, output)
            to_min = tokens_until(min_tokens, min_tokens_format, p, generated)
            count = load_count(num_stop_ids, num_stop_ids_format, p, stop_ids_width)
            if (depth < to_min) & (count > 0):
                own, ids = row_of(logits, logits_stride, row), row_of(stop_ids, stop_ids_stride, p)
                can_go_on = _allows_another(own, vocab, highest_masked(raw), ids, stop_ids_format, count)
                for column in range(tl.where(can_go_on, count, 0)):
                    token = load_int(ids, stop_ids_format, column)
                    if (token >= 0) & (token < vocab):
                        tl.store(own + token, minus_infinity(own))
