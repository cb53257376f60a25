"""The step's first launch, with the ids of the whole vocabulary, and a copy of what it then shows of the shard."""

import triton.language as tl

from torch_specops.triton_kernels.decode_step import edit_requests
from torch_specops.triton_kernels.portable.fuse import fuse
from torch_specops.triton_kernels.portable.launch import Call, cdiv, own_work, unspecialized
from torch_specops.triton_kernels.portable.plan import DEPTH, describe_rows_kernel, planned
from torch_specops.triton_kernels.portable.values import INF, rounded_for, to_float
from torch_specops.triton_kernels.tiles import (
    BLOCK,
    TILE,
    access,
    blocks_of,
    count_of,
    logits_row,
    set_alignment,
    shard_access,
    tokens_of,
    with_edits,
)


def edit_shard(call: Call) -> None:
    call.set(vocab=call["vocab_size"], k=call["k"] if call["flat_drafts"] else call["drafts"].shape[1])
    set_alignment(call, "logits")
    edit_requests(call)
    splits = call.splits_for(call["num_rows"], cdiv(call["edited"].shape[1], TILE.value))
    call.launch(show_shard_kernel, call["num_rows"], splits, warps=8)


@unspecialized
def copy_edited_kernel(
    edited, edited_width, logits, logits_stride, logits_stride1, logits_width, vocab_start, edits, num_rows, vocab,
    plan, splits, ALIGNED: tl.constexpr,
):  # fmt: skip
    """A program reads some tiles of a shard's row through its edits, and stores them."""
    first_row, row_step, split = own_work(splits)
    for index in range(first_row, num_rows, row_step):
        shard = logits_row(logits, logits_stride, logits_stride1, logits_width, None, index)
        whole = logits_row(logits, logits_stride, logits_stride1, vocab, edits, index)
        copy = logits_row(edited, edited_width, tl.cast(1, tl.int32), edited_width, None, index)
        for tile in range(split, count_of(edited_width, TILE), splits):
            blocks = blocks_of(tile) + vocab_start // BLOCK
            values = tl.full((TILE // BLOCK, BLOCK), -INF, tl.float32)
            if planned(plan, index, DEPTH) >= 0:
                sources, held = shard_access(shard, vocab_start, tokens_of(blocks), ALIGNED)
                values = with_edits(whole, blocks, tl.where(held, to_float(tl.load(sources, mask=held)), -INF))
            pointers, inside = access(copy, tokens_of(blocks_of(tile)), True)
            tl.store(pointers, rounded_for(edited, values), mask=inside)


show_shard_kernel = fuse("show_shard_kernel", describe_rows_kernel, copy_edited_kernel)
