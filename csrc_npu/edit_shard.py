"""The plan; a copy that is all -inf; and the step's second launch, which fills and edits the shard's part of it."""

import triton.language as tl

from torch_specops.csrc_npu.decode_step import edit_rows, plan_step
from torch_specops.csrc_npu.tiles import TILE, store_tile
from torch_specops.triton_kernels.portable.fuse import fuse
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.noise import DRAW_BLOCK
from torch_specops.triton_kernels.portable.plan import describe_rows_kernel
from torch_specops.triton_kernels.portable.values import INF, row_of


def edit_shard(call: Call) -> None:
    skipped = call["vocab_start"] % DRAW_BLOCK.value
    origin = call["vocab_start"] - skipped
    call.set(origin=origin, vocab=origin + call["edited"].shape[1], raw_start=skipped, scored=False)
    plan_step(call)
    call.launch(blank_shard_kernel, call["num_rows"])
    edit_rows(call)


@unspecialized
def ban_all_kernel(edited, edited_width, num_rows):
    """A program fills one row of the copy with -inf."""
    for row in range(tl.program_id(0), num_rows, tl.num_programs(0)):
        for base in range(0, edited_width, TILE):
            store_tile(row_of(edited, edited_width, row), base, edited_width, tl.full((TILE,), -INF, tl.float32))


blank_shard_kernel = fuse("blank_shard_kernel", describe_rows_kernel, ban_all_kernel)
