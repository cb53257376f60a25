"""One program tests each request's drafts, one in each lane."""

import triton.language as tl

from torch_specops.triton_kernels.portable.lanes import LANES, NUM_WARPS, lane_min, lanes, load_if
from torch_specops.triton_kernels.portable.launch import Args, launch, unspecialized
from torch_specops.triton_kernels.portable.values import entry_of, load_int, load_long, row_of


def grammar_reject_drafts(args: Args, max_programs: int) -> None:
    batch, k = args["drafts"].shape
    mask_rows, mask_words = args["bitmask"].shape
    launch(
        grammar_reject_drafts_kernel,
        min(batch, max_programs),
        args,
        batch=batch,
        k=k,
        mask_rows=mask_rows,
        mask_words=mask_words,
        num_warps=NUM_WARPS,
    )


@unspecialized
def grammar_reject_drafts_kernel(
    num_acceptable, batch, k,
    drafts, drafts_step, drafts_stride, grammar_drafts, grammar_drafts_step, grammar_drafts_stride,
    bitmask, bitmask_stride, bitmask_stride1, mask_rows, mask_words, mask_starts, mask_starts_step,
):  # fmt: skip
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        start = load_int(mask_starts, mask_starts_step, request)
        count = k
        for base in range(0, tl.where(start < 0, 0, k), LANES):
            j = base + lanes()
            draft = load_long(row_of(drafts, drafts_stride, request), drafts_step, j, j < count, -1)
            fed = load_long(row_of(grammar_drafts, grammar_drafts_stride, request), grammar_drafts_step, j, j < count)
            masked = (draft >= 0) & (draft == fed) & ((draft >> 5) < mask_words) & (j < mask_rows - start)
            word = load_if(entry_of(bitmask, bitmask_stride, bitmask_stride1, start + j, draft >> 5), masked)
            allowed = ((word >> (draft & 31).to(tl.int32)) & 1) != 0
            count = tl.minimum(count, lane_min(tl.where(allowed, k, j)))
        tl.store(num_acceptable + request, count)
