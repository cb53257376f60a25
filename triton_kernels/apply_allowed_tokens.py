"""The plan's launch also turns each request's list into a bitmask, and the grammar's kernel applies it."""

import triton.language as tl

from torch_specops.triton_kernels.apply_grammar_bitmask import apply_bitmask_kernel
from torch_specops.triton_kernels.portable.fuse import fuse
from torch_specops.triton_kernels.portable.launch import Call, cdiv, unspecialized
from torch_specops.triton_kernels.portable.plan import MASK_ROW, num_lines, plan_kernel, plan_rows, request_of, set_rows
from torch_specops.triton_kernels.portable.values import load_count, load_int, row_of
from torch_specops.triton_kernels.tiles import launch_over_tiles

# Mask words, or listed ids, that a program handles in one step.
_STEP = tl.constexpr(1024)


def apply_allowed_tokens_(call: Call) -> None:
    call.scratch("bitmask", num_lines(call), cdiv(call["vocab"], 32))
    call.set(plan_column=MASK_ROW.value)
    plan_rows(call, "token_ids", plan_lists_kernel, warps=4)
    launch_over_tiles(call, apply_bitmask_kernel)


@unspecialized
def list_to_bitmask_kernel(
    bitmask, bitmask_width, plan, plan_column, batch, num_rows,
    token_ids, token_ids_format, token_ids_stride, token_ids_width, num_ids, num_ids_format,
):  # fmt: skip
    """A program turns one request's list into a bitmask, and notes its row in `plan_column`: -1 for no list."""
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        first, end, p, line = request_of(plan, request, batch, num_rows)
        if first < end:
            words = row_of(bitmask, bitmask_width, line)
            count, highest = load_count(num_ids, num_ids_format, p, token_ids_width), tl.cast(-1, tl.int32)
            if count > 0:
                for base in range(0, bitmask_width, _STEP):
                    cleared = base + tl.arange(0, _STEP)
                    tl.store(words + cleared, 0, mask=cleared < bitmask_width)
            tl.debug_barrier()
            for base in range(0, count, _STEP):
                columns = base + tl.arange(0, _STEP)
                token = load_int(row_of(token_ids, token_ids_stride, p), token_ids_format, columns, columns < count, -1)
                known = (token >= 0) & (token >> 5 < bitmask_width)
                tl.atomic_or(words + (token >> 5), 1 << (token & 31), known, sem="relaxed")
                highest = tl.maximum(highest, tl.max(token, 0))
            set_rows(plan, first, end, plan_column, tl.where(highest >= 0, line, -1))


plan_lists_kernel = fuse("plan_lists_kernel", plan_kernel, list_to_bitmask_kernel)
